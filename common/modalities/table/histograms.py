"""A site's counts of one column's values, for the federation's survey."""

from collections import Counter

import numpy as np
import pandas as pd

from common.data.dataset import Dataset
from common.data.people import enough, person_shares
from common.modalities.table.profile import ROWS_SAMPLED
from common.modalities.table.values import as_numbers
from common.record import Array
from common.study.names import value_key
from common.study.privacy import PrivacySettings

# Four bins to each doubling, on both sides of one for zero. Every whole number to 8 is an edge.
_POSITIVE = np.outer(2.0 ** np.arange(-48, 64), [1, 1.25, 1.5, 1.75]).ravel()
MAGNITUDE_EDGES = np.concatenate([-_POSITIVE[::-1], _POSITIVE])
PARTS = 16  # into which a crowded bin is cut


def _described(data: Dataset, name: str, kinds: tuple[str, ...]) -> pd.Series | None:
    """The column, if the study may use it and it is of such a kind here."""
    column = data.column(name)
    kind = None if column is None else data.kinds.get(str(column.name))
    return column if kind in (*kinds, "empty") else None


def category_rows(data: Dataset, name: str, categories: list[str]) -> Array:
    if (column := _described(data, name, ("category", "flag"))) is None:
        return np.zeros(len(categories) + 1)
    codes, values = pd.factorize(column)
    counts, rows = np.bincount(codes + 1, minlength=len(values) + 1), Counter[str]()
    for value, count in zip(values.tolist(), counts[1:].tolist(), strict=True):
        rows[value_key(str(value))] += count
    return np.array([*(rows[value_key(each)] for each in categories), counts[0]])


class NumberHistograms:
    """Under dp-sgd, noise protects each row, and needs every row to count exactly once."""

    def __init__(self, data: Dataset, privacy: PrivacySettings) -> None:
        self._least = 1 if privacy.dp_sgd else privacy.min_count
        if privacy.dp_sgd:
            self._data, self._weights = data, np.ones(len(data))
        else:
            self._data = data.take(np.arange(min(len(data), ROWS_SAMPLED)))
            self._weights = person_shares(self._data.people) * len(data) / len(self._data)

    def magnitudes(self, name: str) -> Array:
        if (values := self._values(name)) is None:
            return np.zeros(len(MAGNITUDE_EDGES))
        found = np.searchsorted(MAGNITUDE_EDGES[1:-1], values, side="right")
        slots = np.where(np.isnan(values), len(MAGNITUDE_EDGES) - 1, found)
        return np.bincount(slots, self._weights, len(MAGNITUDE_EDGES))

    def within(self, name: str, spans: Array) -> Array:
        counts = np.zeros((len(spans), PARTS))
        if (values := self._values(name)) is not None:
            order = np.argsort(values)
            values, weights = values[order], self._weights[order]
            for at, (start, end) in enumerate(values.searchsorted(spans).tolist()):
                if start < end:
                    (low, high), inside = spans[at], slice(start, end)
                    parts = ((values[inside] - low) / (high - low) * PARTS).astype(int)
                    counts[at] = np.bincount(parts.clip(max=PARTS - 1), weights[inside], PARTS)
        return counts

    def _values(self, name: str) -> Array | None:
        if (column := _described(self._data, name, ("number", "flag", "date"))) is None:
            return None
        present = column.notna().to_numpy()
        people = self._data.people[present]
        if not enough(people, self._least):
            return np.full(len(column), np.nan)
        values = as_numbers(column)
        # The most extreme values that the minimum count of people reach.
        order = np.argsort(values[present])
        low, high = sorted(
            values[present][own[_place_of_person(people[own], self._least)]]
            for own in (order, order[::-1])
        )
        return np.asarray(values.clip(2 * low - high, 2 * high - low))


def _place_of_person(people: Array, nth: int) -> int:
    seen = set()
    for place, person in enumerate(people):
        seen.add(person)
        if len(seen) == nth:
            return place
    raise ValueError("too few people")
