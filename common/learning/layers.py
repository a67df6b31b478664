"""Layers that several networks share."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class Penalised(nn.Module):
    """An encoder that adds a term of its own to the loss."""

    def penalty(self) -> Tensor:
        raise NotImplementedError


class SparseLinear(nn.Module):
    """A linear layer over CSR rows, which touches only the words that they hold."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # A small start, so that a word which training never met says nothing.
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * 1e-3)
        self.bias = nn.Parameter(torch.full((outputs,), 0.1))

    def forward(self, rows: Tensor) -> Tensor:
        summed = nn.functional.embedding_bag(
            rows.col_indices(),
            self.weight,
            rows.crow_indices()[:-1],
            mode="sum",
            per_sample_weights=rows.values(),
        )
        return summed + self.bias


class Dense(nn.Module):
    """Lets a user's own layers take a batch of words like any other tensor."""

    def forward(self, rows: Tensor) -> Tensor:
        return rows.to_dense()


class Lasso(nn.Sequential, Penalised):
    """A linear model with an L1 penalty. It explains itself, as the `fed-xai` baseline does."""

    SPARSITY = 1e-4

    def __init__(self, inputs: int, classes: int, *, sparse: bool) -> None:
        super().__init__(
            *[SparseLinear(inputs, classes)]
            if sparse
            else [nn.Flatten(), nn.Linear(inputs, classes)]
        )

    def penalty(self) -> Tensor:
        return self.SPARSITY * self[-1].get_parameter("weight").abs().sum()


def shifted(images: Tensor, share: float) -> Tensor:
    """Each moved at random, by up to this share of its side."""
    side = images.shape[-1]
    reach = round(share * side)
    padded = nn.functional.pad(images, [reach] * 4, mode="replicate")
    windows = padded.unfold(2, side, 1).unfold(3, side, 1)
    down, right = torch.randint(2 * reach + 1, (2, len(images)), device=images.device)
    return windows[torch.arange(len(images), device=images.device), :, down, right]


def scale_input_gradients(layer: nn.Module, input_count: int, factor: float) -> None:
    """Multiply the gradient of a linear layer's weights on its first `input_count` inputs."""
    layer.get_parameter("weight").register_hook(
        lambda gradient: torch.cat(
            [factor * gradient[:, :input_count], gradient[:, input_count:]], dim=1
        )
    )


def perceptron(inputs: int, hidden: tuple[int, ...], *, sparse: bool = False) -> nn.Sequential:
    first = SparseLinear if sparse else nn.Linear
    layers = [first(inputs, hidden[0]), nn.ReLU()]
    for before, after in pairwise(hidden):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers)
