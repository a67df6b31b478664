"""Dealing rows out: to a test set and to sites. The rows of one group always stay together."""

from operator import itemgetter

import numpy as np
import pandas as pd

from common.data.dataset import Dataset
from common.data.row_keys import group_hashes
from common.errors import UserError
from common.limits import MAX_SITES
from common.record import Array
from common.study import Study
from common.study.federation import DEFAULT_SITES
from common.study.names import tidy


def _groups(data: Dataset) -> tuple[Array, Array]:
    """Each row's group, numbered from 0, and each group's class, taken from its first row."""
    _, first_row, group_of_row = np.unique(data.people, return_index=True, return_inverse=True)
    return group_of_row, pd.factorize(data.labels)[0][first_row]


def hold_out(data: Dataset, share: float, random: np.random.Generator) -> tuple[Dataset, Dataset]:
    """Training and test rows, with the same mix of classes."""
    return _sides(data, _drawn(data, share, random))


def hold_out_each(
    sites: list[Dataset], share: float, random: np.random.Generator, identities: list[Array]
) -> list[tuple[Dataset, Dataset]]:
    """Someone seen at several sites is on the same side at all. An identity of 0 is no one's."""
    side_of, sides = dict[int, bool](), []
    for data, who in zip(sites, identities, strict=True):
        tested, named = _drawn(data, share, random), np.flatnonzero(who)
        rows = [row for row in named.tolist() if who[row] in side_of]
        earlier, people = np.array([side_of[who[row]] for row in rows], bool), data.people[rows]
        tested |= np.isin(data.people, people[earlier])
        tested &= ~np.isin(data.people, people[~earlier])
        side_of |= zip(who[named].tolist(), tested[named].tolist(), strict=True)
        sides.append(_sides(data, tested))
    return sides


def _drawn(data: Dataset, share: float, random: np.random.Generator) -> Array:
    group_of_row, classes = _groups(data)
    is_test = np.zeros(len(classes), bool)
    for each in np.unique(classes):
        members = random.permutation(np.flatnonzero(classes == each))
        is_test[members[: round(share * len(members))]] = True
    return np.asarray(is_test[group_of_row])


def _sides(data: Dataset, tested: Array) -> tuple[Dataset, Dataset]:
    return data.take(np.flatnonzero(~tested)), data.take(np.flatnonzero(tested))


def over_sites(data: Dataset, study: Study, random: np.random.Generator) -> dict[str, Dataset]:
    group_of_row, classes = _groups(data)
    sites = study.sites or DEFAULT_SITES
    if len(classes) < sites * study.min_count:
        counted = " (a person, or a row and its copies, is one)" * (len(classes) < len(data))
        raise UserError(
            f"There are too few rows for {sites:,} sites: {len(classes):,} to train on{counted}, "
            f"and each site needs {study.min_count}."
        )
    if study.split == "iid":
        site_of_group = random.permutation(len(classes)) % sites
    else:
        alpha = float(study.split.partition(":")[2])
        site_of_group = _dirichlet(classes, sites, alpha, 4 * study.min_count, random)
    names = [f"site-{number:0{len(str(sites))}}" for number in range(1, sites + 1)]
    return dict(zip(names, _parts(data, site_of_group[group_of_row], sites), strict=True))


def _dirichlet(
    classes: Array, sites: int, alpha: float, smallest: int, random: np.random.Generator
) -> Array:
    """Each class is shared out in proportions drawn from Dirichlet(alpha)."""
    site_of = np.empty(len(classes), int)
    for each in np.unique(classes):
        members = np.flatnonzero(classes == each)
        site_of[members] = random.choice(sites, len(members), p=random.dirichlet([alpha] * sites))
    sizes = np.bincount(site_of, minlength=sites)
    smallest = min(smallest, len(classes) // sites)
    while sizes.min() < smallest:
        needy, largest = sizes.argmin(), sizes.argmax()
        moved = min(smallest - sizes[needy], sizes[largest] - smallest)
        site_of[random.choice(np.flatnonzero(site_of == largest), moved, replace=False)] = needy
        sizes[[needy, largest]] += moved, -moved
    return site_of


def by_column(data: Dataset, name: str) -> dict[str, Dataset]:
    column = data.column(name)
    if column is None or column.isna().any():
        raise UserError(f"The split needs a value of '{name}' in every row.")
    _, first_row, site_of_row = np.unique(group_hashes(column), True, True)
    if len(first_row) > MAX_SITES:
        raise UserError(
            f"'{name}' has {len(first_row):,} values; {MAX_SITES:,} sites is the limit."
        )
    names = map(tidy, column.iloc[first_row])
    return dict(
        sorted(
            zip(names, _parts(data, site_of_row, len(first_row)), strict=True), key=itemgetter(0)
        )
    )


def deal(test: Dataset, sites: int) -> list[Dataset]:
    """Each class's test rows in even shares."""
    group_of_row, classes = _groups(test)
    site_of_group = np.argsort(np.argsort(classes, kind="stable")) % sites
    return _parts(test, site_of_group[group_of_row], sites)


def deal_in_proportion(test: Dataset, sites: list[Dataset]) -> list[Dataset]:
    """Each class's test rows as its training rows are shared, so each site keeps its own mix."""
    group_of_row, classes = _groups(test)
    trained = pd.DataFrame([data.labels.value_counts() for data in sites]).fillna(0)
    site_of_group = np.zeros(len(classes), int)
    for each, name in enumerate(test.labels.unique()):
        members = np.flatnonzero(classes == each)
        ends = np.cumsum(np.asarray(trained.get(name, trained.sum(axis=1))))
        middles = (np.arange(len(members)) + 0.5) / max(len(members), 1)
        site_of_group[members] = np.searchsorted(ends, middles * ends[-1])
    return _parts(test, site_of_group[group_of_row], len(sites))


def _parts(data: Dataset, part_of_row: Array, parts: int) -> list[Dataset]:
    ends = np.cumsum(np.bincount(part_of_row, minlength=parts))
    return [data.take(rows) for rows in np.split(np.argsort(part_of_row, kind="stable"), ends[:-1])]
