"""How a number is standardised, from its quantiles. No few values can move them."""

import math
from dataclasses import replace

import numpy as np

from common.modalities.schema import NumberColumn
from common.record import Array
from server_app.schema.quantiles import Distribution

NORMAL_IQR, NORMAL_99TH = 1.349, 2.326  # in standard deviations
PIECES, PIECES_IN_DETAIL = 16, 48
MOST_PIECES = 2_048  # over all numbers, so that a wide table's model grows only with its columns


def pieces_for(numbers: int, *, detailed: bool) -> int:
    return PIECES_IN_DETAIL if detailed else max(1, min(PIECES, MOST_PIECES // max(numbers, 1)))


def scaled(
    column: NumberColumn, values: Distribution, min_count: int, pieces: int = PIECES
) -> NumberColumn:
    centre, scale = _centre_and_scale(values)
    usual = None
    if values.total:
        low, high = values.quantiles(0.01, 0.99)
        # Small sites draw their tails in, so these alone would be too narrow.
        usual = (
            _rounded(min(low, centre - NORMAL_99TH * scale), scale),
            _rounded(max(high, centre + NORMAL_99TH * scale), scale),
        )
    marks_missing = values.missing > min_count - 0.01
    return column.model_copy(
        update={
            "mean": centre,
            "scale": scale,
            "usual": usual,
            "marks_missing": marks_missing,
            "knots": (knots := _knots(values, scale, pieces)),
            "shares": _shares(values, knots),
            "cuts": _cuts(column, values, scale),
        }
    )


def input_moments(column: NumberColumn, values: Distribution) -> Array:
    """[(mean, mean square), the column's inputs]."""
    middles = values.middles.round() if column.is_flag else values.middles
    inputs = np.arcsinh((middles.clip(*column.bounds) - column.mean) / column.scale)
    rows = values.total + values.missing
    own = [values.counts @ inputs, values.counts @ inputs**2]
    return (np.array([own, [values.missing] * 2]) / max(rows, 1.0)).T[:, : column.width]


def _cuts(column: NumberColumn, values: Distribution, scale: float) -> str:
    if column.kind == "date":
        return "calendar" if scale >= 2 or values.is_whole else "decimal"
    return "whole" if values.is_whole else "decimal"


def _knots(values: Distribution, scale: float, pieces: int) -> tuple[float, ...]:
    """Quantiles, after no one value may hold more than a piece's share of the rows."""
    if not values.total:
        return ()
    for _ in range(3):
        values = replace(values, counts=np.minimum(values.counts, values.total / pieces))
    shares = np.linspace(0, 1, pieces + 1).clip(0.005, 0.995)
    coarseness = scale * min(PIECES / pieces, 1) ** 2
    return tuple(sorted({_rounded(each, coarseness) for each in values.quantiles(*shares)}))


def _shares(values: Distribution, knots: tuple[float, ...]) -> tuple[float, ...]:
    leanings = (np.interp(values.middles, knots, own) for own in np.eye(len(knots)))
    return tuple(round(float(each @ values.counts) / values.total, 3) for each in leanings)


def _centre_and_scale(values: Distribution) -> tuple[float, float]:
    if not values.total:
        return 0.0, 1.0
    is_zero, is_one = (values.starts < 0) & (values.ends > 0), values.starts == 1
    if (is_zero | is_one).all() and len(values.counts) == 2:
        share = float(values.counts[1] / values.total)
        return share, math.sqrt(share * (1 - share))
    low, median, high = values.quantiles(0.25, 0.5, 0.75)
    scale, commonest = (high - low) / NORMAL_IQR, values.counts.argmax()
    if values.counts[commonest] > values.total / 2:
        scale = _spread_beside(values, int(commonest)) or max(abs(median), 1) / 4
    centre, scale = _rounded(median, scale), _rounded(scale, scale)
    looks_like_a_flag = math.isclose(scale**2, centre * (1 - centre))
    return centre, scale * (1.01 if looks_like_a_flag else 1)


def _spread_beside(values: Distribution, commonest: int) -> float:
    """Where most rows have one value, such as no capital gain, the quartiles say nothing."""
    distances = np.delete(np.abs(values.middles - values.middles[commonest]), commonest)
    counts = np.delete(values.counts, commonest)
    if not len(counts):
        return 0.0
    median = np.quantile(distances, 0.5, weights=counts, method="inverted_cdf")
    return float(median * max(math.sqrt(counts.sum() / values.total), 0.2))


def _rounded(value: float, scale: float) -> float:
    return round(value, 1 - math.floor(math.log10(scale))) + 0.0
