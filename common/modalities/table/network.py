"""The default networks for tables: the ensemble, and a perceptron where that cannot serve."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn

from common.learning.ensemble import Blend, Code, Members
from common.learning.layers import perceptron
from common.learning.recipe import Recipe
from common.modalities.schema import NumberColumn, Schema

FEW_NUMBERS = 12
LEAST_PIECE = 1e-4  # Far out, knots that differ may be equal as 32-bit inputs.


BASE_RECIPE = Recipe(hidden=(64,), learning_rate=0.2, least_share=0.2, shortens=1)
ENSEMBLE_RECIPE = Recipe(
    hidden=(),
    learning_rate=0.03,
    batch_size=256,
    min_steps=5,
    least_share=0.2,
    shortens=1,
    preconditioned=True,
    reserve=0.3,
    server_momentum=0.6,
    final_rate=0.3,
)


def recipe(schema: Schema) -> Recipe:
    if schema.table_network == "ensemble":
        return ENSEMBLE_RECIPE
    # Dropout rescales a number, which would move it across the thresholds. Decay stands in for it.
    if _thresholded(schema):
        return replace(BASE_RECIPE, prior_precision=10)
    return replace(BASE_RECIPE, prior_precision=4, input_dropout=0.1)


def layers(schema: Schema, hidden: tuple[int, ...]) -> tuple[nn.Module, nn.Module]:
    if schema.table_network == "ensemble":
        return Members(_code(schema), len(schema.classes)), Blend(len(schema.classes))
    width, numbers = schema.model_shape[0], _thresholded(schema)
    ramps = [Ramps(numbers)] if numbers else []
    encoder = nn.Sequential(*ramps, *perceptron(width + Ramps.COUNT * len(numbers), hidden))
    return encoder, nn.Linear(hidden[-1], len(schema.classes))


def _code(schema: Schema) -> Code:
    features, knots = schema.features, {}
    unit = torch.ones(len(features.of_input))
    for first, column in zip(features.first_input.tolist(), schema.columns, strict=True):
        if isinstance(column, NumberColumn) and column.is_flag:
            unit[first] = column.as_input(1) - column.as_input(0)
        elif isinstance(column, NumberColumn):
            own = list(map(column.as_input, column.knots))
            knots[first] = own[:1] + [b for a, b in pairwise(own) if b - a > LEAST_PIECE]
    return Code.of(torch.from_numpy(features.of_input), knots, torch.tensor(schema.centres), unit)


def _thresholded(schema: Schema) -> list[int]:
    """The numeric inputs, if they are few enough for the network to look closely."""
    numbers: list[int] = schema.features.first_input[schema.features.directed].tolist()
    return numbers if len(numbers) <= FEW_NUMBERS else []


class Ramps(nn.Module):
    """Adds a piecewise-linear code of some inputs, so that thresholds are easy to learn."""

    COUNT, LOWEST, WIDTH = 12, -1.5, 1 / 3
    inputs: Tensor

    def __init__(self, inputs: list[int]) -> None:
        super().__init__()
        self.register_buffer("inputs", torch.tensor(inputs), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        slopes, offsets, least, most = self._lines(len(self.inputs), rows.device)
        code = torch.addmm(offsets, rows.index_select(1, self.inputs), slopes)
        return torch.cat([rows, code.clamp_(least, most)], dim=1)

    @classmethod
    @cache
    @torch.inference_mode(False)  # or a caller's would make them useless to gradients for good
    def _lines(cls, inputs: int, device: torch.device) -> tuple[Tensor, ...]:
        """Not buffers, since those are exchanged."""
        ramps = torch.arange(cls.COUNT, device=device).repeat(inputs)
        least = -(ramps < 4).float()  # so that the code of an average value is near zero
        slopes = torch.eye(inputs, device=device).repeat_interleave(cls.COUNT, 1) / cls.WIDTH
        return slopes, least - cls.LOWEST / cls.WIDTH - ramps, least, least + 1
