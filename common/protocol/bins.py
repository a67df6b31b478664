"""The bins for margins and scores. They are fixed in advance, so no edge is a value from a row."""

from functools import cache

import numpy as np

from common.record import Array

# The gap between the two largest logits, from a toss-up to certainty.
MARGIN_EDGES = np.concatenate([[0], np.geomspace(2**-7, 2**4, 23), [np.inf]])

_TENTHS = np.log(np.arange(1, 10) / np.arange(9, 0, -1))
_COARSE_BIN_COUNT = 64  # few enough that a bin does not identify a row by its score


@cache
def get_score_edges(class_count: int, *, is_coarse: bool) -> Array:
    """Return the edges of the score bins, in log-odds.

    Bins are narrowest at a probability of 1 / `class_count`, where an uncertain model's scores
    concentrate. Every tenth of probability is an edge. Protected sites use the coarse bins.
    """
    fine_bin_count = 4_096 if class_count == 2 else max(512, 8_192 // class_count * 2)
    grid = np.linspace(-4.4, 4.4, (_COARSE_BIN_COUNT if is_coarse else fine_bin_count) + 1)
    edges = np.sinh(grid) - np.log(class_count - 1)
    return np.asarray(np.union1d(edges.round(9), _TENTHS.round(9)))


def get_ranking_count(class_count: int) -> int:
    """Return the number of rankings, each of which orders the rows by an event's probability.

    Two classes have one, for the second class. More have one for each class, and a last one for
    the event that the likeliest class is correct.
    """
    return 1 if class_count == 2 else class_count + 1


def assign_score_bins(probabilities: Array, *, is_coarse: bool) -> Array:
    """Return each row's bin in each ranking: [rankings, rows], from [rows, classes]."""
    class_count = probabilities.shape[1]
    by_class = probabilities.T
    scores = by_class[1:] if class_count == 2 else np.vstack([by_class, by_class.max(axis=0)])
    inner_edges = get_score_edges(class_count, is_coarse=is_coarse)[1:-1]
    with np.errstate(divide="ignore"):
        return np.asarray(inner_edges.searchsorted(np.log(scores) - np.log1p(-scores)), np.int16)


def compute_centred_ranks(histogram: Array) -> Array:
    """Return each bin's mid-rank as a fraction of all rows, less 1/2, along the last axis."""
    row_count = np.maximum(histogram.sum(axis=-1, keepdims=True), 1)
    return np.asarray((histogram.cumsum(axis=-1) - histogram / 2) / row_count - 0.5)
