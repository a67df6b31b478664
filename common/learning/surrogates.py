"""A linear imitation of the task model, and the examples that it learns from."""

from typing import NamedTuple

import torch
from torch import Tensor

TEMPERATURE = 3.0


class Surrogate(NamedTuple):
    weights: Tensor  # [classes, inputs]
    bias: Tensor

    @classmethod
    def unpacked(cls, both: Tensor) -> Surrogate:
        """From [classes, the inputs and then the bias]."""
        return cls(both[:, :-1], both[:, -1])

    def __call__(self, rows: Tensor) -> Tensor:
        return rows @ self.weights.T + self.bias


class Examples(NamedTuple):
    rows: Tensor  # as a surrogate reads them
    logits: Tensor  # the task model's

    def joined(self, other: Examples) -> Examples:
        return Examples(*map(torch.cat, zip(self, other, strict=True)))

    def loss_and_gradient(self, surrogate: Surrogate) -> tuple[Tensor, Surrogate]:
        """Of T^2 KL(model || surrogate), summed over the rows."""
        teacher, student = (
            (each / TEMPERATURE).log_softmax(1) for each in (self.logits, surrogate(self.rows))
        )
        surprise = TEMPERATURE * (student.exp() - teacher.exp())
        loss = TEMPERATURE**2 * (teacher.exp() * (teacher - student)).sum()
        return loss, Surrogate(surprise.T @ self.rows, surprise.sum(0))
