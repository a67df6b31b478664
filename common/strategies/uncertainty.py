"""`margin`, `entropy` and `fedal`: the rows that a model is least sure of."""

import torch
from torch import Tensor

from common.learning.inference import margins
from common.strategies.protocol import Picks, Pool


def entropy_of(probabilities: Tensor) -> Tensor:
    return torch.special.entr(probabilities).sum(1)  # type: ignore[no-any-return]


def by_margin(pool: Pool, budget: int) -> Picks:
    """The global model's smallest gap between its two likeliest classes."""

    def score(batch: Tensor) -> Tensor:
        return -margins(pool.global_model(batch).softmax(1))

    return pool.best(score, budget, "doubt")


def by_entropy(pool: Pool, budget: int) -> Picks:
    """The local model's highest entropy."""
    local = pool.train_local()
    return pool.best(lambda batch: entropy_of(local(batch).softmax(1)), budget, "doubt")


def by_fedal(pool: Pool, budget: int) -> Picks:
    """The highest entropy of the mean of the local and the global prediction."""
    local = pool.train_local()

    def score(batch: Tensor) -> Tensor:
        return entropy_of((local(batch).softmax(1) + pool.global_model(batch).softmax(1)) / 2)

    return pool.best(score, budget, "doubt")
