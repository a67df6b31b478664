"""Rows that are copies of one another, as against those that different people happen to share."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from common.data.row_keys import content_hashes, mix
from common.record import Array

Columns = Callable[[], Iterable[pd.Series]]  # made one at a time, and no more than are needed
_CERTAIN = 1e-9
_CROWD, _CROWD_TIMES_USUAL = 0.002, 4  # of all rows, and of a usual set of equal ones
_NEIGHBOURS, _NEIGHBOURS_OF_ALL = 0.5, 0.04  # of a crowd's rows, or else of all rows
_ALONE = 0.1  # of the distinct rows. With fewer, the whole file was copied.


class Ties(NamedTuple):
    first: Array  # for each row, the place of the first row that equals it
    copied: Array  # whether it has an equal row that chance does not explain


def find_ties(columns: Columns, rows: int, texts: Iterable[str] = ()) -> Ties:
    first = first_equal(columns, rows)
    tied = (sizes := np.bincount(first, minlength=rows)) > 1
    if tied.any():
        distinct = np.flatnonzero(first == np.arange(rows))
        chance = _expected_alike(columns, distinct, tied[distinct], set(texts))
        # Taking honest rows for copies costs little among thousands, and all among a few dozen.
        small = min(0.25, len(distinct) / 1_500)
        tied[tied] = chance < (0.5 if np.median(chance) < small else small)
        tied[_crowds_by_chance(columns, distinct, sizes[distinct])] = False
    return Ties(first, tied[first])


def digest_ties(digests: Array) -> Ties:
    _, first, kind, counts = np.unique(digests, True, True, True)
    return Ties(first[kind], counts[kind] > 1)


def first_equal(columns: Columns, rows: int) -> Array:
    tied, hashes = np.arange(rows), np.zeros(rows, np.uint64)
    for column in columns():
        hashes = mix(hashes) + content_hashes(column.iloc[tied].to_frame())
        still = pd.Index(hashes).duplicated(keep=False)
        tied, hashes = tied[still], hashes[still]
        if not len(tied):
            break
    first = np.arange(rows)
    first[tied] = pd.Series(tied).groupby(hashes, sort=False).transform("first")
    return first


def _expected_alike(columns: Columns, distinct: Array, tied: Array, texts: set[str]) -> Array:
    """How many of the distinct rows would equal each tied one, if the columns were independent.

    It is about 1 where a few coarse columns leave no combination unused.
    """
    expected, seen = np.full(tied.sum(), float(len(distinct))), set[int]()
    for column in columns():
        codes, values = pd.factorize(column.iloc[distinct], use_na_sentinel=False)
        if 2 * len(values) < len(distinct) and hash(codes.tobytes()) in seen:
            continue  # a code beside its name says nothing more
        seen.add(hash(codes.tobytes()))
        shares = np.bincount(codes)[codes[tied]] / len(distinct)
        expected *= shares**2 if column.name in texts and _is_prose(values) else shares
        if expected.max() < _CERTAIN:
            break
    return expected


def _crowds_by_chance(columns: Columns, distinct: Array, sizes: Array) -> Array:
    """Those of the distinct rows that very many have because the columns go together.

    Such a combination has many neighbours, which differ from it in one cell. One person's row that
    was copied has few, and where much of a file was copied, few crowds stand out.
    """
    least = max(_CROWD * sizes.sum(), _CROWD_TIMES_USUAL * np.median(sizes[sizes > 1]))
    if not len(crowds := np.flatnonzero(sizes >= least)) or (sizes == 1).mean() < _ALONE:
        return crowds[:0]

    def parts() -> Iterable[Array]:
        for number, column in enumerate(columns()):
            yield mix(pd.factorize(column.iloc[distinct])[0].astype(np.uint64) + (number << 32))

    whole, neighbours = sum(parts(), np.zeros(len(distinct), np.uint64)), np.zeros(len(crowds))
    for part in parts():
        rest = pd.factorize(whole - part)[0]
        neighbours += np.bincount(rest, sizes)[rest[crowds]] - sizes[crowds]
    many = np.minimum(_NEIGHBOURS * sizes[crowds], _NEIGHBOURS_OF_ALL * sizes.sum())
    return np.asarray(distinct[crowds[neighbours >= many]])


def _is_prose(texts: pd.Index) -> bool:
    """Rather than a few stock phrases in their combinations."""
    return len(texts) >= 200 or len(set(" ".join(map(str, texts)).split())) > len(texts)
