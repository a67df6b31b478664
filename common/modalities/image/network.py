"""The default network over pixels."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from common.learning.layers import perceptron, shifted
from common.learning.recipe import Recipe
from common.learning.tensors import split_off
from common.modalities.schema import ImageShape, Schema

SHIFT = 0.05
ON_PIXELS = Recipe(hidden=(128,), learning_rate=0.1, epochs=2, batch_size=32, prior_precision=1)


def recipe(schema: Schema) -> Recipe:
    return replace(ON_PIXELS, shift=SHIFT * (len(schema.model_shape) > 1))


def layers(schema: Schema, hidden: tuple[int, ...]) -> tuple[nn.Module, nn.Module]:
    assert schema.image
    shape, columns = schema.image, schema.column_inputs
    network: nn.Module = _convolutional(shape.channels, shape.side, hidden)
    if len(schema.model_shape) == 1:
        network = AfterColumns(network, shape, columns)
    return network, nn.Linear(hidden[-1] + AfterColumns.UNITS * bool(columns), len(schema.classes))


class AfterColumns(nn.Module):
    """For rows that hold the columns' inputs, if there are any, and then the pixels."""

    UNITS = 32

    def __init__(self, network: nn.Module, shape: ImageShape, columns: int) -> None:
        super().__init__()
        self.network, self._shape = network, (shape.channels, shape.side, shape.side)
        self.of_columns = perceptron(columns, (self.UNITS,)) if columns else None

    def forward(self, rows: Tensor) -> Tensor:
        columns, pixels = split_off(rows, math.prod(self._shape))
        images = pixels.unflatten(1, self._shape)
        code: Tensor = self.network(shifted(images, SHIFT) if self.training else images)
        return torch.cat([code, self.of_columns(columns)], 1) if self.of_columns else code


class ChannelsLast(nn.Sequential):
    """Convolutions and pooling are three times as fast in this layout. `contiguous` would not do:
    it takes a grey image to be in every layout already."""

    def forward(self, images: Tensor) -> Tensor:
        images = images.to(memory_format=torch.channels_last)
        return super().forward(images)  # type: ignore[no-untyped-call,no-any-return]


def _convolutional(channels: int, side: int, hidden: tuple[int, ...]) -> nn.Sequential:
    """Two convolutions, and one more each time that the image's side doubles past 32."""
    layers: list[nn.Module] = []
    width = 16
    while len(layers) < 6 or side > 6:
        padding = 0 if side >= 12 else 2  # it would double the work, so only small maps get it
        layers += [nn.Conv2d(channels, width, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()]
        channels, width, side = width, min(2 * width, 64), side // 2 - 2 + padding
    network = ChannelsLast(*layers, nn.Flatten(), *perceptron(channels * side**2, hidden))
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return network
