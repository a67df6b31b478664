"""The levels at which a column's effect is stated: a number's knots, a category, or no value.

They follow from the schema alone. Between two knots, a number leans to both.
"""

import math
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy  # `scipy.sparse` loads when it is first used, which `check` never does

from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.record import Array

GROUPS = 4  # into which a column's levels are joined, for a pair of columns
MISSING, OTHER = "(missing)", "(other)"


class Column(NamedTuple):
    values: list[float | str]
    shares: Array  # of the federation's rows
    inputs: Array  # [levels, the column's inputs]
    knots: int  # how many of the first levels lie along a line

    @property
    def groups(self) -> Array:
        """Numbers in quarters; otherwise the commonest levels, and then the rest."""
        if self.knots <= 2:
            return np.argsort(np.argsort(-self.shares, kind="stable")).clip(max=GROUPS - 1)
        along, others = self.shares[: self.knots], len(self.shares) - self.knots
        parts = (np.cumsum(along) - along / 2) / along.sum() * (GROUPS - others)
        return np.append(parts.astype(int).clip(max=GROUPS - 1), [GROUPS - 1] * others).astype(int)

    @property
    def trend(self) -> Array:
        """A number's centred rank, or else the commonest level against the rest."""
        if self.knots < 2:
            own = (np.arange(len(self.shares)) == self.shares.argmax()).astype(float)
            return np.asarray(own - own @ self.shares)
        along = self.shares[: self.knots] / self.shares[: self.knots].sum()
        return np.append(np.cumsum(along) - along / 2 - 0.5, [0] * (len(self.shares) - self.knots))

    @property
    def level_of_flag(self) -> Array:
        """For each input, the level that it stands for, from 1; or 0 for a number itself."""
        levels = [0, len(self.values)] if self.knots else range(1, len(self.values))
        return np.array(levels[: self.inputs.shape[1]], np.int16)

    def group_name(self, group: int) -> str:
        own = np.flatnonzero(self.groups == group).tolist()
        if len(own) > 1 and own[-1] < self.knots:
            return f"{spelt(self.values[own[0]])} to {spelt(self.values[own[-1]])}"
        return spelt(self.values[own[0]]) if len(own) == 1 else OTHER


def spelt(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


class Levels:
    """Of all columns, one after another. The arrays are by level."""

    def __init__(self, schema: Schema) -> None:
        self._firsts = schema.features.first_input[: len(schema.columns)].tolist()
        means = np.array(schema.centres or [0.0] * schema.column_inputs)
        self.columns = [
            _column(each, means[first : first + each.width])
            for each, first in zip(schema.columns, self._firsts, strict=True)
        ]
        counts = [len(each.values) for each in self.columns]
        self.starts = np.cumsum([0, *counts])
        self.column = np.repeat(np.arange(len(counts)), counts)
        self.shares = np.concatenate([each.shares for each in self.columns])
        self.groups = np.concatenate([each.groups for each in self.columns])
        self.trend = np.concatenate([each.trend for each in self.columns])
        self._level_of_flag = np.concatenate([each.level_of_flag for each in self.columns])

    def __len__(self) -> int:
        return len(self.column)

    def of_column(self, number: int) -> slice:
        return slice(*self.starts[number : number + 2].tolist())

    def summed(self, values: Array) -> Array:
        """From [..., levels] to [..., columns]."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1)

    def group_shares(self, number: int) -> Array:
        own = self.of_column(number)
        return np.bincount(self.groups[own], self.shares[own], GROUPS)

    def places(self, inputs: Array) -> Array:
        """[rows, columns]: each cell's level, with a fraction where it lies between two knots."""
        # A category's inputs, and a number's mark for no value, are flags of which one is set.
        flagged = np.add.reduceat((inputs > 0.5) * self._level_of_flag, self._firsts, axis=1)
        places = np.where(flagged, flagged, np.diff(self.starts)) - 1.0
        for number, (column, first) in enumerate(zip(self.columns, self._firsts, strict=True)):
            if column.knots:
                knots = column.inputs[: column.knots, 0]
                along = np.interp(inputs[:, first], knots, range(column.knots))
                places[:, number] = np.where(flagged[:, number], places[:, number], along)
        return np.asarray(places + self.starts[:-1])

    def design(self, places: Array) -> scipy.sparse.csr_array:
        """[rows, levels]: how far each row leans to each level."""
        below = places.astype(np.int32)
        levels = np.stack([below, np.minimum(below + 1, len(self) - 1)], 2).ravel()
        leanings = np.stack([1 - (places - below), places - below], 2).ravel().astype(np.float32)
        starts = np.arange(len(places) + 1) * 2 * len(self.columns)
        design = scipy.sparse.csr_array((leanings, levels, starts), shape=(len(places), len(self)))
        design.eliminate_zeros()
        return design

    def drawn(self, rows: int, random: np.random.Generator) -> Array:
        """[rows, inputs], with each column drawn by itself from the federation's shares."""
        evenly = (np.arange(rows) + 0.5) / rows
        levels = (np.cumsum(each.shares[:-1]).searchsorted(evenly) for each in self.columns)
        return np.hstack(
            [
                c.inputs[random.permutation(own)]
                for c, own in zip(self.columns, levels, strict=True)
            ],
            dtype=np.float32,
        )


def levels_of(schema: Schema) -> Levels:
    return _levels(schema.model_dump_json(include={"label", "classes", "columns", "centres"}))


@lru_cache(4)
def _levels(schema: str) -> Levels:
    return Levels(Schema.model_validate_json(schema))


def _column(column: NumberColumn | CategoryColumn, means: Array) -> Column:
    """`means` are those of its inputs."""
    values: list[float | str]
    if isinstance(column, CategoryColumn):
        values = [*column.categories, *[MISSING] * column.marks_missing, OTHER]
        shares = np.append(means, max(1 - means.sum(), 0))
        return Column(values, shares / shares.sum(), np.eye(len(values), column.width), 0)
    knots, shares = list(column.knots), np.array(column.shares)
    if column.is_flag:
        knots, shares = [0, 1], np.array([1 - column.mean, column.mean]).clip(0, 1)
    elif not column.shares:  # A schema of format 1 has no knots.
        deviations, decimals = np.arange(-4, 5) / 2, 1 - math.floor(math.log10(column.scale))
        knots = (column.mean + column.scale * deviations).round(decimals).tolist()
        shares = np.exp(-(deviations**2) / 2)
    values, inputs = list(knots), np.zeros((len(knots) + column.marks_missing, column.width))
    inputs[: len(knots), 0], shares = list(map(column.as_input, knots)), shares / shares.sum()
    if column.yes_or_no:
        values = ["no", "yes"]
    elif column.kind == "date":
        values = [str(date(1970, 1, 1) + timedelta(days=round(each))) for each in knots]
    if column.marks_missing:
        missing = min(max(means[-1], 0), 0.999)
        values, shares, inputs[-1, 1] = (
            [*values, MISSING],
            np.append(shares * (1 - missing), missing),
            1,
        )
    return Column(values, shares, inputs, len(knots))
