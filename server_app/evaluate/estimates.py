"""A metric with its 95% interval, and the mean of several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    row_count: float

    @classmethod
    def from_margins(cls, value: float, below: float, above: float, row_count: float) -> Estimate:
        """For a metric between 0 and 1."""
        return cls(value, max(value - below, 0), min(value + above, 1), row_count)


type Metrics = dict[str, Estimate]


def average_estimates(
    estimates: Sequence[Estimate], weights: Sequence[float], correlation_factor: float = 1
) -> Estimate:
    """Return a weighted mean, whose margins add in quadrature (Newcombe's square-and-add method).

    `correlation_factor` multiplies the variance, for estimates that are not independent. No
    correlation can take the interval beyond the mean of theirs.
    """
    values, lows, highs, row_counts = np.array(estimates).T
    fractions = np.divide(weights, sum(weights))
    margins = fractions * np.array([values - lows, highs - values])
    combined = np.linalg.norm(margins, axis=1) * correlation_factor**0.5
    below, above = np.minimum(combined, margins.sum(axis=1)).tolist()
    return Estimate.from_margins(float(fractions @ values), below, above, row_counts.sum())
