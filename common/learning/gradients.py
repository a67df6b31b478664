"""The path integral of integrated gradients (Sundararajan et al. 2017)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def mean_gradient(
    network: Callable[[Tensor], Tensor], start: Tensor, end: Tensor, predicted: Tensor, steps: int
) -> Tensor:
    """The mean gradient of the predicted logit less the others' mean, from `start` to `end`."""
    start, end, total = start.detach(), end.detach(), torch.zeros_like(end)
    for step in range(steps):
        point = start.lerp(end, (step + 0.5) / steps).requires_grad_()
        total += torch.autograd.grad(_contrast(network(point), predicted), point)[0]
    return total / steps


def integral_over_code(
    code: Callable[[Tensor], Sequence[Tensor]],
    network: Callable[..., Tensor],
    start: Tensor,
    end: Tensor,
    predicted: Tensor,
    steps: int,
) -> list[Tensor]:
    """What each unit of the `code` adds to the same difference, for a `network` that takes it.

    Each step has the code's true change, so its kinks need no steps of their own.
    """
    before = code(start.expand_as(end))
    totals = [torch.zeros_like(each) for each in before]
    for step in range(1, steps + 1):
        after = code(start.lerp(end, step / steps))
        middle = [a.lerp(b, 0.5).requires_grad_() for a, b in zip(before, after, strict=True)]
        slopes = torch.autograd.grad(_contrast(network(*middle), predicted), middle)
        for total, slope, a, b in zip(totals, slopes, before, after, strict=True):
            total.addcmul_(slope, b - a)
        before = after
    return totals


def _contrast(logits: Tensor, predicted: Tensor) -> Tensor:
    """The predicted logit less the others' mean, summed over the rows."""
    others = torch.full_like(logits, -1 / (logits.shape[1] - 1))
    return (logits * others.scatter_(1, predicted[:, None], 1)).sum()
