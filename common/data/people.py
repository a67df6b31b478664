"""The people behind rows. One person's rows stay on one side of a hold-out, and count as one
towards the minimum count."""

import numpy as np
import pandas as pd
import scipy  # `scipy.sparse` loads when it is first used, which most files never do

from common.data.row_keys import group_hashes
from common.record import Array

_TEXTS_SAMPLED = 1_000
_RECORD_NUMBER_IN_TEXT = r"\b([A-Za-z]{1,5}[-#:]?\d{5,}|(?i:mrn|id|no)\W{1,3}\d{5,})\b"

MANY_PEOPLE = 10  # Fewer folders or DICOM patients than this are not taken for people.
FOR_OWN_FIGURE = 4  # times the minimum count, behind a figure that is one site's alone


def enough(people: Array, min_count: int) -> bool:
    """Whether rows with these people are of the minimum count. The first few mostly settle it."""
    first = set(people[: 20 * min_count].tolist())
    return len(first) >= min_count or len(pd.unique(people)) >= min_count


def person_shares(people: Array) -> Array:
    """Each row's share of its person. Rows whose shares add up to n are of n people or more."""
    codes = pd.factorize(people)[0]
    return np.asarray(1 / np.bincount(codes)[codes])


def identities(column: pd.Series, is_text: bool = False) -> Array:
    """A hash of whom each cell names, and 0 where it is empty."""
    return group_hashes((record_numbers(column) if is_text else column).astype("str"))


def record_numbers(texts: pd.Series) -> pd.Series:
    if not texts.iloc[:_TEXTS_SAMPLED].str.contains(r"\d{5}").mean() > 0.5:
        return pd.Series(None, texts.index, "str")
    return texts.str.extract(_RECORD_NUMBER_IN_TEXT)[0]


def linked(people: Array, links: Array) -> Array:
    """The people after rows with equal links have become one person. A link of 0 is none.

    Links are dropped if they would chain much of the table into one person: they are then stock
    values that strangers share.
    """
    rows = np.flatnonzero((links != 0) & pd.Index(links).duplicated(keep=False))
    if not len(rows):
        return people
    person, names = pd.factorize(people)
    link = pd.factorize(links[rows])[0] + len(names)
    edges = scipy.sparse.coo_array(
        (np.ones(len(rows)), (person[rows], link)), (link.max() + 1,) * 2
    )
    part = scipy.sparse.csgraph.connected_components(edges, directed=False)[1][person]
    largest = np.max([0.2 * len(people), 3 * np.bincount(person).max(), np.bincount(link).max()])
    if np.bincount(part).max() > largest:
        return people
    return pd.Series(people).groupby(part).transform("min").to_numpy()
