"""Parts and totals of statistics, as one vector that can be masked and added."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from common.protocol.statistics.protocol import Statistic
from common.record import Array

RESOLUTION = 2.0**-20
LARGEST = 2.0**32  # of a site's value, so that the sum of 1,024 sites' fits in 64 bits


class Amount(NamedTuple):
    """A site's part of a statistic, or the federation's total."""

    values: Array
    variance: float = 0  # of the noise in each value

    @property
    def noise(self) -> float:
        return math.sqrt(self.variance)


Totals = Mapping[type[Statistic], Amount]


def vector_length(statistics: Sequence[Statistic]) -> int:
    return sum(math.prod(each.shape) + 1 for each in statistics) + 1


def to_vector(amounts: Sequence[Amount]) -> Array:
    """Fixed point modulo 2^64, ending in a checksum that also counts the sites."""
    values = np.concatenate([[], *(np.append(each.values, each.variance) for each in amounts)])
    if not np.abs(values).max(initial=0) < LARGEST:
        raise OverflowError
    words = np.rint(values / RESOLUTION).astype(np.int64).view(np.uint64)
    return np.append(words, words.sum(keepdims=True) + np.uint64(1))


def adds_up(vector: Array, sites: int) -> bool:
    return bool(vector[-1:] - vector[:-1].sum(keepdims=True) == sites)


def from_vector(vector: Array, statistics: Sequence[Statistic]) -> Totals:
    values, totals = vector.view(np.int64) * RESOLUTION, {}
    for each in statistics:
        own, values = np.split(values, [math.prod(each.shape) + 1])
        totals[type(each)] = Amount(own[:-1].reshape(each.shape), max(float(own[-1]), 0))
    return totals
