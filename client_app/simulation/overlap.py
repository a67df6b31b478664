"""Rows that would be both trained and scored on, though they come from different files."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from common.data.copies import Ties, digest_ties, find_ties
from common.data.dataset import Dataset
from common.errors import UserError
from common.record import Array

log = logging.getLogger("fedlantern.data")

HANDFUL, SMALL_SHARE = 5, 0.05
# A data set's own test part cannot be swapped for another, so more overlap is put up with.
MOST_OF_OWN_PART = 0.9


def without_overlap(training: Sequence[Dataset], test: Dataset, own_part: bool) -> list[Dataset]:
    """The training rows that the test data lacks. Refuses more overlap than an accident's.

    The test rows stay whole, so that a score on them is the one that others would get.
    """
    ties, trained = _ties([*training, test]), sum(map(len, training))
    equal, known = ties.first[trained:] < trained, _of_people_in(training, test)
    # Test rows match by accident about as often as training rows match one another.
    tied = np.bincount(ties.first[:trained])[ties.first[:trained]] > 1
    copied = ties.copied[:trained]
    expected = len(test) * ((tied & ~copied).mean() + min((tied & copied).mean(), 0.3))
    allowed = expected + max(3 * np.sqrt(expected), HANDFUL, SMALL_SHARE * len(test))
    unfit = known | (equal & ties.copied[trained:])
    if (
        (equal | known).sum()
        > (MOST_OF_OWN_PART * len(test) if own_part and unfit.any() else allowed)
        or unfit.all()
        or any(np.array_equal(test.keys, data.keys) and equal.all() for data in training)
    ):
        raise UserError(
            f"The test data overlaps the training data: {(equal | known).sum():,} of its "
            f"{len(test):,} rows are in both, or are of a person who is, so scores would flatter. "
            "Remove them, or give no test data and let some rows be held out."
            + _how_people_were_found([*training, test])
            * bool((known & ~equal).any())
        )
    spent = np.isin(ties.first[:trained], ties.first[trained:]) & copied
    spent |= np.concatenate([_of_people_in([test], data) for data in training])
    if spent.any():
        log.warning(
            "Left out %s of %s training rows: they, or their people, are in the test data too.",
            *(f"{spent.sum():,}", f"{trained:,}"),
        )
    return _without(spent, training)


def without_copies_elsewhere(sides: list[tuple[Dataset, Dataset]]) -> list[tuple[Dataset, Dataset]]:
    """Each site's training and held-out rows, less those held out that another site trains on."""
    training, held_out = zip(*sides, strict=True)
    ties, trained = _ties([*training, *held_out]), sum(map(len, training))
    unfit = (ties.first[trained:] < trained) & ties.copied[trained:]
    if unfit.any():
        log.warning("%d held-out rows are not scored: a site trains on a copy.", unfit.sum())
    return list(zip(training, _without(unfit, held_out), strict=True))


def _how_people_were_found(parts: Sequence[Dataset]) -> str:
    names = " and ".join(sorted({f"'{name}'" for data in parts for name in data.person_columns}))
    return (
        f" Subjects are identified by {names}. If that is not a subject id, list it in `numeric` "
        "or `categorical`, or name the right column in `group`."
    )


def _without(unfit: Array, parts: Sequence[Dataset]) -> list[Dataset]:
    """`unfit` runs over the rows of all parts."""
    own = np.split(unfit, np.cumsum([len(data) for data in parts])[:-1])
    return [data.take(np.flatnonzero(~each)) for data, each in zip(parts, own, strict=True)]


def _ties(parts: Sequence[Dataset]) -> Ties:
    def columns() -> Iterator[pd.Series]:
        for name in parts[0].content_columns:
            cells = [own for data in parts if (own := data.column(name)) is not None]
            if len(cells) == len(parts):
                mixed = len({own.dtype for own in cells}) > 1
                alike = [own.astype("str") if mixed else own for own in cells]
                yield pd.concat(alike, ignore_index=True).rename(name)

    if not parts[0].has_cells:
        return digest_ties(np.concatenate([np.asarray(data.digests) for data in parts]))
    return find_ties(columns, sum(map(len, parts)), parts[0].text_columns)


def _of_people_in(others: Sequence[Dataset], rows: Dataset) -> Array:
    known = np.zeros(len(rows), bool)
    for name in {name for data in [*others, rows] for name in data.person_columns}:
        theirs = np.concatenate([data.identities(name) for data in others])
        known |= np.isin(rows.identities(name), theirs[theirs != 0])
    return known
