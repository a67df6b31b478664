"""Steps scaled by the federation's squared gradients, as in Mime (Karimireddy et al. 2021).

All sites use the same scale, so their steps can be averaged, and SCAFFOLD can correct them.
"""

import math

import torch
from torch import Tensor

from common.learning.ensemble import Ensemble
from common.learning.recipe import Plan
from common.learning.tensors import take

CLIP = 2.0  # of a scaled gradient
FLOOR = 0.05  # of a tensor's mean scale, so that a weight which no row has moved takes no leap
DECAY_UNTIL = 1_000  # labels, beyond which decoupled decay falls with their number
FISHER_ROWS = 128
TEMPERATURE = 2.0  # of the sampled labels, since queried rows are more uncertain than most
FISHER_FACTOR = 2.0
GLOBAL_FLOOR = 0.01  # as FLOOR, of the mean scale of all tensors


def estimate_squares(model: Ensemble, inputs: Tensor, batch_size: int) -> Tensor:
    """Estimate the squared gradient of a batch, without any label.

    This is the diagonal of the Fisher information over `batch_size`. It is taken on a random
    sample of `inputs`, whether labelled or not, with labels that are sampled from the model.
    """
    rows = torch.randint(len(inputs), (FISHER_ROWS,)).to(model.flat.device)
    logits = model.get_training_logits(take(inputs, rows))
    probabilities = (logits.detach() / TEMPERATURE).softmax(1)
    draws = torch.rand(len(logits), 1, FISHER_ROWS).to(logits.device)
    is_reached = (probabilities.cumsum(1) > draws).float()
    sampled = is_reached.diff(dim=1, prepend=torch.zeros_like(draws))
    parts = torch.autograd.grad(logits, model.trainable, probabilities - sampled)
    squares = torch.cat([part.flatten() for part in parts]).square()
    return squares * (FISHER_FACTOR / FISHER_ROWS / batch_size)


def get_step_scale(model: Ensemble, squares: Tensor) -> Tensor:
    """Return the factor on each coordinate of a gradient."""
    roots = squares.sqrt()
    tensors = roots.split([each.numel() for each in model.trainable])
    floored = torch.cat([each + FLOOR * each.mean() for each in tensors])
    return 1 / (floored + GLOBAL_FLOOR * roots.mean() + 1e-8)


class PreconditionedSteps:
    """Takes one step for each gradient that it is called with."""

    def __init__(
        self,
        model: Ensemble,
        plan: Plan,
        squares: Tensor,
        correction: Tensor | None,
        memorising: Tensor,
    ) -> None:
        self._model, self._scale = model, get_step_scale(model, squares)
        rate, decay, precision, sparsity, restraint, member = model.paces
        precision = precision + memorising[member.long()] * restraint
        self._rate, self._sparsity = plan.learning_rate * rate, sparsity / math.sqrt(plan.labels)
        self._correction = torch.zeros_like(rate) if correction is None else correction / rate
        # Both penalties are implicit steps, so that no precision is too high.
        pull = decay * min(1, DECAY_UNTIL / plan.labels) + self._scale * precision / plan.labels
        self._kept = 1 / (1 + self._rate * pull)

    def __call__(self, gradient: Tensor) -> None:
        weights = self._model.flat
        gradient.addcmul_(weights.sign(), self._sparsity)
        move = torch.addcmul(self._correction, gradient, self._scale).clamp_(-CLIP, CLIP)
        weights.addcmul_(move, self._rate, value=-1).mul_(self._kept)
