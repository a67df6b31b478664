"""Which of an ensemble's members are learning a site's rows by heart.

Their weights would tell who the rows are, so training draws them towards zero.
"""

import torch
from torch import Tensor

from common.learning.classifier import summed_losses
from common.learning.ensemble import Ensemble
from common.learning.tensors import take

ROWS_CHECKED = 256  # The order of keys is a random one, so the first will do.
IN_FAVOUR = 0.3  # a member's share of the blend
# A member's lead over the blend in log-loss on training rows, and as a share of the blend's.
HARMLESS, TELLING, TELLING_SHARE = 0.03, 0.13, 0.2
FULL_FROM = 200  # labels in the federation. With fewer, a small share says little.
SHIFTS = 3


def memorising(
    model: Ensemble, inputs: Tensor, rows: Tensor, labels: Tensor, all_labels: int
) -> Tensor:
    """For each kind of member, from 0 to 1: how far it fits these training rows better than the
    blend does, though it has failed on new ones."""
    shares, batch, labels = (
        model.head.shares,
        take(inputs, rows[:ROWS_CHECKED]),
        labels[:ROWS_CHECKED],
    )
    blends = torch.vstack([torch.eye(len(shares), device=shares.device), shares])
    logs = _with_class_mix_of(labels, model.log_chances(batch, blends))
    losses = summed_losses(logs, labels) / len(labels)
    lead = losses[-1] - losses[:-1]
    by_share = (lead / (TELLING_SHARE * losses[-1] + 1e-9)).clamp(0, 1)
    by_size = ((lead - HARMLESS) / (TELLING - HARMLESS)).clamp(0, 1)
    out_of_favour = torch.relu(1 - shares / IN_FAVOUR).square()
    return by_share * by_size * out_of_favour * min(1, all_labels / FULL_FROM)


def _with_class_mix_of(labels: Tensor, logs: Tensor) -> Tensor:
    """Or at a skewed site, a member that only leans to its commonest class would seem to lead."""
    classes = torch.arange(logs.shape[1], device=logs.device)[:, None]
    wanted = ((labels == classes).sum(1, keepdim=True) + 1e-3) / len(labels)
    for _ in range(SHIFTS):
        expected = logs.exp().mean(2, keepdim=True) + 1e-6
        logs = (logs + (wanted / expected).log()).log_softmax(1)
    return logs
