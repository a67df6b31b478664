"""The contract of a query strategy."""

import copy
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from common.errors import SiteError
from common.learning.classifier import Classifier
from common.learning.inference import LogitCache
from common.protocol.requests import Ask
from common.strategies.protocol import Pool, Strategy
from fedlantern.testing.contract import require

BUDGET = 6
ASKS = {
    "a trained model": Ask(quota=BUDGET, model_is_trained=True, classes_found=2, classes_scarce=0),
    "an untrained model": Ask(
        quota=BUDGET, model_is_trained=False, classes_found=0, classes_scarce=2
    ),
    "a missing class": Ask(quota=BUDGET, model_is_trained=True, classes_found=2, classes_scarce=1),
}


def check_strategy(strategy: Strategy) -> None:
    """On awkward pools, it picks its budget, repeats under a seed, and changes nothing."""
    require(isinstance(strategy, Strategy), "it is not decorated with `fedlantern.Strategy`")
    rows = torch.randn(300, 5, generator=torch.Generator().manual_seed(1))
    pools = {
        "an ordinary pool": (rows, 20),
        "no labels": (rows, 0),
        "a pool no larger than the budget": (rows[:10], 4),
        "two distinct rows": (rows[:2].repeat(5, 1), 0),
        "equal rows": (torch.zeros(30, 5), 4),
    }
    for (case, (inputs, labelled)), (stage, ask) in product(pools.items(), ASKS.items()):
        where = f"with {case} and {stage}"
        with torch.random.fork_rng(devices=[]):
            pool = made_up_pool(inputs.clone(), labelled, ask)
            weights = pool.global_model.flat.clone()
            try:
                chosen = strategy.checked_choice(pool, BUDGET)
            except SiteError as error:
                raise AssertionError(f"The contract is broken {where}. {error}") from None
            again = strategy.choose(made_up_pool(inputs.clone(), labelled, ask), BUDGET)
        require(chosen == again, f"{where}, the same seed of PyTorch gave other rows")
        require(torch.equal(pool.inputs, inputs), f"{where}, it changed the rows")
        require(torch.equal(pool.global_model.flat, weights), f"{where}, it changed the model")
    if strategy.shortlist:
        shares = strategy.shortlist(margins := np.array([0.0, 7, 0, 90, 400]), BUDGET)
        fits = shares.shape == margins.shape and ((shares >= 0) & (shares <= 1)).all()
        require(fits, "`shortlist` did not give a share from 0 to 1 for each bin")


def made_up_pool(inputs: Tensor, labelled: int = 4, ask: Ask = ASKS["a trained model"]) -> Pool:
    """Of two classes, whose global boundary is where the first input is zero. It seeds PyTorch."""
    torch.default_generator.manual_seed(0)
    model = Classifier(nn.Identity(), nn.Linear(inputs.shape[1], 2, bias=False), inputs.device)
    model.flat.zero_()[0] = 1
    local = Classifier(nn.Identity(), copy.deepcopy(model.head), inputs.device)
    local.flat += 0.1 * torch.randn_like(local.flat)
    rows = torch.arange(len(inputs))
    return Pool(
        inputs=inputs,
        candidates=rows[labelled:],
        labelled=rows[:labelled],
        labels=torch.zeros(labelled, dtype=torch.long),
        global_model=model,
        logits=LogitCache(model, inputs, 2),
        train_local=lambda: local,
        train_alone=lambda: local,
        ask=ask,
        round=2,
        beta=10,
    )
