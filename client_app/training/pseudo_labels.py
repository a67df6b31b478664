"""Pseudo-labels, which let a model learn words that no labelled row holds."""

import torch
from torch import Tensor

from client_app.data.rows import Rows
from common.learning.inference import logits_of

CONFIDENCE = 0.7


def with_pseudo_labels(
    rows: Rows, labelled: Tensor, labels: Tensor, per_label: float
) -> tuple[Tensor, Tensor]:
    """The labelled rows and their labels, and a fresh draw of pool rows the model is sure of."""
    if not (count := round(per_label * len(labelled))) or not len(rows.candidates):
        return labelled, labels
    drawn = rows.candidates[torch.randint(len(rows.candidates), (count,)).to(rows.device)]
    logits = logits_of(rows.model, rows.inputs, drawn)
    chances, predicted = logits.softmax(1).max(1)
    # No class gets more than its share of the real labels. Otherwise a model that leans towards
    # one class teaches itself to lean further.
    allowed = per_label * torch.bincount(labels, minlength=logits.shape[1])
    of_class = (
        torch.nn.functional.one_hot(predicted, len(allowed)) * (chances > CONFIDENCE)[:, None]
    )
    sure = (of_class * (of_class.cumsum(0) <= allowed)).any(1)
    return torch.cat([labelled, drawn[sure]]), torch.cat([labels, predicted[sure]])
