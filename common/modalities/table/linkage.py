"""Record linkage: how strongly a table's other columns say that pairs of rows are one subject.

The match weight follows Fellegi and Sunter. For each attribute, `m` is how often it agrees within
the pairs and `u` is how often it agrees within control pairs, and it contributes log2(m / u).
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from common.record import Array

MAX_PAIRS = 500
MAX_ATTRIBUTE_WEIGHT = 3.0  # bits, so that a recoding of the key is never sufficient by itself
_MIN_PAIRS = 8
_QUANTILE_TOLERANCE = 0.04  # Two numbers agree within it, as the ages at two visits do.
_Z_SCORE = 2.5  # of the lower confidence bound on `m`


def compute_match_weight(key: pd.Series, attributes: Iterable[pd.Series]) -> float:
    """Return the evidence, in bits, that rows with an equal `key` describe the same entity.

    Each repeated value contributes one pair, so that a very frequent value cannot dominate. Its
    controls are a random row and a row with the next value in sort order. An attribute that merely
    follows the key's magnitude or spelling agrees with the latter too, and so has no weight.

    Args:
        key: The candidate column without missing values, indexed by row position in `attributes`.
        attributes: The other columns of the table.
    """
    codes, values = pd.factorize(key, sort=True)
    first_rows = key.index.to_numpy()[np.unique(codes, return_index=True)[1]]
    last_rows = key.index.to_numpy()[::-1][np.unique(codes[::-1], return_index=True)[1]]
    random = np.random.default_rng(0)
    repeated = random.permutation(np.flatnonzero(first_rows != last_rows))[:MAX_PAIRS]
    adjacent = np.where(repeated + 1 < len(values), repeated + 1, repeated - 1)
    random_controls = (repeated + random.integers(1, len(values), len(repeated))) % len(values)
    rows = np.stack(
        [last_rows[repeated], *(first_rows[each] for each in (repeated, adjacent, random_controls))]
    )
    return sum(_compute_attribute_weight(column, rows) for column in attributes)


def _compute_attribute_weight(column: pd.Series, rows: Array) -> float:
    """`rows` has shape [4, pairs]: an anchor, its match, and its two controls."""
    cells = pd.Series(column.array.take(rows.ravel()))
    if column.dtype.kind in "fM":
        positions, tolerance = cells.rank(pct=True).to_numpy(), _QUANTILE_TOLERANCE
    else:
        positions, tolerance = np.where(cells.isna(), np.nan, pd.factorize(cells)[0]), 0
    anchors, *others = positions.reshape(rows.shape)
    distances = np.abs(anchors - np.array(others))
    pair_counts = np.isfinite(distances).sum(axis=1)
    if pair_counts.min() < _MIN_PAIRS:
        return 0.0
    m, *controls = (distances <= tolerance).sum(axis=1) / pair_counts
    m, u = _compute_wilson_lower_bound(m, pair_counts[0]), max(*controls, 1 / pair_counts[0])
    # An attribute of a subject stays the same in most pairs. A weaker association is a correlation.
    return float(np.clip(np.log2(m / u), 0, MAX_ATTRIBUTE_WEIGHT)) if m > 0.5 else 0.0


def _compute_wilson_lower_bound(proportion: float, count: int) -> float:
    shift = _Z_SCORE**2 / count
    margin = np.sqrt(shift * proportion * (1 - proportion) + shift**2 / 4)
    return float((proportion + shift / 2 - margin) / (1 + shift))
