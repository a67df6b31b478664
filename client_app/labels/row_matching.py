"""Finding the rows of stored keys that are no longer in the site's file.

A row's hash is the sum of its cells' hashes, so it can be taken again over other columns.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from client_app.labels.fingerprints import Fingerprints
from common.data import row_keys
from common.data.dataset import Dataset
from common.protocol.requests import Join
from common.record import Array
from common.study.names import column_key

EVERY_SUBSET = 6  # of so many columns that may have been added
FEWEST_REREAD = 5  # rows, to tell a column that is read otherwise from a few rows that have left


class RowMatcher:
    """Each method maps former keys to present ones, and leaves out whatever is ambiguous."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._columns = set(map(column_key, data.names))

    def by_fingerprints(self, kept: Fingerprints) -> dict[int, int]:
        """Over the columns that the rows had and still have. If that leaves many, some of those
        columns may now be written or read otherwise, as when they are rounded."""
        former = list(map(column_key, kept.columns.tolist()))
        found = self._over(kept, shared := self._columns & set(former))
        left = ~np.isin(kept.keys, list(found))
        kept = Fingerprints(kept.columns, kept.keys[left], kept.hashes[left])
        if len(kept.keys) < FEWEST_REREAD:
            return found
        changed = {
            name
            for name, hashes in zip(former, kept.hashes.T, strict=True)
            if pd.Series(hashes).isin(self._data.hashes_over([name])).mean() < 0.9
        }
        for reread in [*({name} for name in sorted(shared)), changed]:
            more = self._over(kept, shared - reread)
            if len(more) >= max(FEWEST_REREAD, len(kept.keys) / 2):
                return found | more
        return found

    def _over(self, kept: Fingerprints, columns: set[str]) -> dict[int, int]:
        used = np.array([column_key(name) in columns for name in kept.columns.tolist()])
        return self._matched(
            kept.keys,
            kept.hashes[:, used].sum(1),
            row_keys.unmix(kept.keys) - kept.hashes.sum(1),
            self._without(self._columns - columns),
            narrowed=bool(kept.hashes[:, ~used].any()),
        )

    def by_keys_alone(self, lost_keys: Array, earlier: Join) -> dict[int, int]:
        """For rows without fingerprints, whose columns are known only as far as a study named
        them. Other columns may have been there too, so each guess at those is tried."""
        schema, study, found = earlier.agreed, earlier.study, dict[int, int]()
        certain = set(map(column_key, [*schema.column_names, *study.categorical]))
        named = {*certain, *map(column_key, [*schema.left_out, *study.unmodelled])}
        doubtful = [name for name in map(column_key, self._data.names) if name not in certain]
        unnamed = [name for name in doubtful if name not in named]
        for added in _guesses(doubtful, unnamed):
            hashes = self._without(added)
            former = row_keys.numbered(hashes)
            rows = np.flatnonzero(pd.Series(former).isin(lost_keys))
            occurrences = row_keys.unmix(former[rows]) - hashes[rows]
            found |= self._matched(former[rows], hashes[rows], occurrences, hashes, narrowed=False)
            if not len(lost_keys := np.setdiff1d(lost_keys, former[rows])):
                break
        return found

    def _matched(
        self, lost_keys: Array, wanted: Array, occurrences: Array, hashes: Array, *, narrowed: bool
    ) -> dict[int, int]:
        """`wanted` and `hashes` are over the columns that the lost rows and the file share.

        `narrowed` says that those rows had more, so that rows which differed may now look alike.
        """
        near = np.flatnonzero(pd.Series(hashes).isin(wanted))
        if not len(near) or (
            narrowed and not _beyond_chance(np.isin(wanted, hashes[near]), hashes)
        ):
            return {}
        alike: dict[int, list[int]] = {}
        near = near[np.argsort(self._data.places[near])]
        for row, hash_ in zip(near.tolist(), hashes[near].tolist(), strict=True):
            alike.setdefault(hash_, []).append(row)
        found = {}
        for key, hash_, nth in zip(
            lost_keys.tolist(), wanted.tolist(), occurrences.tolist(), strict=True
        ):
            rows = alike.get(hash_, [])
            from_an_id = nth >= 2**32
            if len(rows) == 1 and (from_an_id or nth == 0):
                found[key] = int(self._data.keys[rows[0]])
            elif nth < len(rows) and not narrowed:  # They were copies, so a label fits any of them.
                found[key] = int(self._data.keys[rows[nth]])
        return found

    @cached_property
    def _whole(self) -> Array:
        return self._data.hashes_over(self._columns)

    def _without(self, columns: Collection[str]) -> Array:
        return np.asarray(self._whole - self._data.hashes_over(columns))


def one_to_one(found: dict[int, int]) -> dict[int, int]:
    claims = Counter(found.values())
    return {old: new for old, new in found.items() if claims[new] == 1}


def _guesses(doubtful: list[str], unnamed: list[str]) -> Iterator[tuple[str, ...]]:
    """Which columns may have been added: all that no study named, the last few, or any few."""
    sizes = range(1, len(doubtful) if len(doubtful) <= EVERY_SUBSET else 2)
    guesses: list[Iterable[str]] = [unnamed, [], doubtful]
    guesses += [unnamed[-size:] for size in range(1, min(len(unnamed), 2 * EVERY_SUBSET))]
    guesses += [subset for size in sizes for subset in combinations(doubtful, size)]
    return iter(dict.fromkeys(map(tuple, guesses)))


def _beyond_chance(found: Array, hashes: Array) -> bool:
    """A row that was never in the file finds its like about as often as the file's rows do."""
    chance = pd.Series(hashes).duplicated(keep=False).mean()
    expected = len(found) * chance
    return bool(found.sum() > expected + 3 * np.sqrt(expected * (1 - chance)))
