"""The geometry of the charts. The templates draw them, as SVG that they escape themselves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from common.record import Array

WIDTH, HEIGHT = 680, 260  # of a panel in curves.svg
LETTERS_ACROSS = 30  # of the labels under a chart on a phone
UNIT = np.array([0.0, 1.0])


class Frame(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float


PANEL = Frame(52, WIDTH - 20, HEIGHT - 44, 12)
PERCENT = Frame(0, 100, 100, 0)  # so that a page's chart stretches, and its text does not


@dataclass(frozen=True)
class Axis:
    ticks: Array
    start: float
    end: float

    @classmethod
    def over(cls, values: Array, start: float, end: float, least_step: float) -> Axis:
        """Round ticks that enclose the values."""
        low, high = float(values.min()), float(values.max())
        rough = max((high - low) / 6, least_step)
        power = 10 ** math.floor(math.log10(rough))
        step = power * next(factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        last = math.ceil(high / step - 1e-9)
        return cls(np.arange(min(math.floor(low / step), last - 1), last + 1) * step, start, end)

    def places(self, values: Array | float) -> Array:
        return np.asarray(np.interp(values, self.ticks[[0, -1]], [self.start, self.end]).round(2))

    def at(self, value: float) -> float:
        return float(self.places(value))

    @property
    def marks(self) -> list[tuple[float, str]]:
        pattern = "{:,.10g}" if np.abs(self.ticks).max() >= 1e4 else "{:.10g}"
        return [(self.at(tick), pattern.format(tick).replace("-", "−")) for tick in self.ticks]

    @property
    def letters(self) -> int:
        return max(len(text) for _, text in self.marks)

    @property
    def spaced_marks(self) -> list[tuple[float, str]]:
        """As many as fit side by side."""
        return self.marks[:: math.ceil((len(self.ticks) - 1) * (self.letters + 1) / LETTERS_ACROSS)]


@dataclass(frozen=True)
class LineChart:
    x: Axis
    y: Axis
    lines: dict[str, list[tuple[float, float]]]


def line_chart(
    points: Mapping[str, Array],
    frame: Frame = PERCENT,
    across: Array | None = None,
    up: Array | None = None,
) -> LineChart:
    """The axes span the points, or else the values in `across` and `up`."""
    xs, ys = np.concatenate(list(points.values())).T
    x_step = (1 if xs.max() >= 1 else 0.1) if across is None else np.ptp(across) / 5
    y_step = 1e-4 if up is None else np.ptp(up) / 5
    x = Axis.over(xs if across is None else across, frame.left, frame.right, x_step)
    y = Axis.over(ys if up is None else up, frame.bottom, frame.top, y_step)
    lines = {
        name: list(zip(x.places(line[:, 0]).tolist(), y.places(line[:, 1]).tolist(), strict=True))
        for name, line in points.items()
    }
    return LineChart(x, y, lines)


def column_chart(
    frame: pd.DataFrame, x: str, series: Mapping[str, str] | None = None
) -> LineChart | None:
    """`series` maps columns to their names in the legend. `None` if they are all empty."""
    series = series or {column: column for column in frame.columns if column != x}
    points = {name: frame[[x, column]].dropna().to_numpy(float) for column, name in series.items()}
    points = {name: line for name, line in points.items() if len(line)}
    return line_chart(points) if points else None


def unit_chart(points: Mapping[str, Array]) -> LineChart:
    return line_chart(points, across=UNIT, up=UNIT)


def effect_chart(points: Array, low: float, high: float, reach: float) -> LineChart:
    """Its upward axis spans `low` to `high` and at least `reach` each way."""
    return line_chart({"": points}, across=points[:, 0], up=np.array([low, high, -reach, reach]))
