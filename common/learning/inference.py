"""Running a model over rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from common.learning.classifier import Classifier, mixed_precision
from common.learning.tensors import chunks, joined, take
from common.record import Array


class Outputs(NamedTuple):
    latent: Tensor
    logits: Tensor


def outputs(model: Classifier, batch: Tensor) -> Outputs:
    with mixed_precision(batch):
        latent = model.encoder(batch)
        return Outputs(latent.flatten(1).float(), model.head(latent).float())


class LogitCache:
    """A model's logits for any of some rows. Each row goes through the model at most once."""

    def __init__(self, model: Classifier, inputs: Tensor, classes: int) -> None:
        self._model, self._inputs = model, inputs
        self._logits = model.flat.new_empty(len(inputs), classes)
        self._known = torch.zeros(len(inputs), dtype=torch.bool, device=model.flat.device)

    def __getitem__(self, rows: Tensor) -> Tensor:
        if len(new := rows[~self._known[rows]]):
            self._logits[new], self._known[new] = logits_of(self._model, self._inputs, new), True
        return self._logits[rows]


@torch.no_grad()
def logits_of(model: Classifier, inputs: Tensor, rows: Tensor) -> Tensor:
    """[rows, classes]."""

    def of_chunk(chunk: Tensor) -> Tensor:
        with mixed_precision(batch := take(inputs, chunk)):
            return model.forward(batch).float()

    return joined(map(of_chunk, chunks(inputs, rows)), len(rows))


def predict_probabilities(model: Classifier, inputs: Tensor) -> Array:
    """[rows, classes], for every row of `inputs`. `Schema.decision` turns them into classes."""
    return logits_of(model, inputs, torch.arange(len(inputs))).softmax(1).numpy()


def margins(logits: Tensor) -> Tensor:
    """The gap between the two largest logits. It orders rows even where probabilities saturate."""
    if logits.shape[1] == 2:
        return (logits[:, 0] - logits[:, 1]).abs()
    best, second = logits.topk(2, dim=1).values.unbind(1)
    return best - second
