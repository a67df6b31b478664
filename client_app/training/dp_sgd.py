"""DP-SGD on all of a site's labelled rows at once, with Opacus's per-row gradients.

Active selection lets one row change which others are labelled, which the textbook bound ignores.
Under `margin` a row's rank follows from that row and the global model alone. One row more then
takes the place of at most one other, in all rounds together: the row that it displaced goes on to
displace the next. So the labelled rows differ by one swap, and the sensitivity is twice the clip.
"""

import logging
import warnings

import torch
from pydantic import TypeAdapter
from torch import Tensor

from client_app.data.rows import Rows
from client_app.privacy.ledger import Ledger, noise
from common.errors import SiteError
from common.imports import missing_extra
from common.learning.classifier import Classifier
from common.learning.recipe import Plan
from common.learning.tensors import take
from common.learning.weights import Weights
from common.protocol import wire
from common.protocol.requests import Train

CLIP, STEPS = 1.0, 2
_WEIGHTS = TypeAdapter(Weights)


def require_opacus() -> None:
    handlers, level = logging.root.handlers[:], logging.root.level
    try:
        import opacus  # noqa: F401
    except ImportError:
        raise SiteError("not-installed", missing_extra("'dp-sgd'", "dp-sgd"), "dp-sgd") from None
    logging.root.handlers[:] = handlers  # the import sets up logging for the whole program
    logging.root.setLevel(level)


def train_privately(
    model: Classifier, rows: Rows, request: Train, plan: Plan, ledger: Ledger
) -> Weights | None:
    """The weights after noisy steps (Abadi et al. 2016), or `None` once the budget is spent."""
    cost = ledger.exchange_cost
    sigma = CLIP * (2 if ledger.study.budget else 1) * (STEPS / cost) ** 0.5

    def make() -> bytes:
        model.load(request.weights)
        for _ in range(STEPS):
            noisy = clipped_sum(model, rows) + sigma * rows.tensor(noise(model.flat.shape)).float()
            gradient = noisy / len(rows.labelled) + plan.weight_decay * model.flat
            model.flat.sub_(gradient, alpha=plan.learning_rate)
        # Buffers may have followed the rows, without noise.
        trained = model.weights().parameters
        return wire.encode(Weights(parameters=trained, buffers=request.weights.buffers))

    released = ledger.release("weights", request.step, cost, make, request.saved_step)
    return None if released is None else wire.decode(released, _WEIGHTS)


def clipped_sum(model: Classifier, rows: Rows) -> Tensor:
    """Of the labelled rows' gradients, each no longer than CLIP."""
    from opacus import GradSampleModule

    hooked, total = GradSampleModule(model.train(), loss_reduction="sum"), 0 * model.flat
    size = 2**22 // len(model.flat) + 1
    try:
        for chunk, labels in zip(rows.labelled.split(size), rows.labels.split(size), strict=True):
            logits = hooked(take(rows.inputs, chunk))
            with warnings.catch_warnings(action="ignore"):  # that the inputs have no gradient
                torch.nn.functional.cross_entropy(logits, labels, reduction="sum").backward()
            each = torch.cat([p.grad_sample.flatten(1) for p in model.trainable], 1)  # type: ignore[attr-defined]
            each = each.nan_to_num_(0, 0, 0)
            total += (CLIP / each.norm(dim=1).clamp(min=CLIP)) @ each
            hooked.zero_grad(set_to_none=True)
    finally:
        hooked.to_standard_module().eval()
    return total
