"""Which held-out rows are in each of the schema's subgroups."""

import numpy as np

from common.data.dataset import Dataset
from common.modalities.schema import CategoryColumn, Subgroups
from common.modalities.table.values import as_numbers, category_numbers
from common.record import Array


def find_subgroup_members(data: Dataset, keys: Array, columns: list[Subgroups]) -> Array:
    """Return whether each of the rows `keys` is in each subgroup: [subgroups, rows].

    A row is in at most one subgroup of each column, which the sensitivity of a sum relies on.
    """
    row_indices = data.positions(keys)  # -1, for a row that is gone, selects the appended -1
    return np.vstack(
        [
            np.append(_assign_subgroups(data, column), -1)[row_indices]
            == np.arange(len(column.names))[:, None]
            for column in columns
        ]
    )


def _assign_subgroups(data: Dataset, subgroups: Subgroups) -> Array:
    """Return the index of each row's subgroup, or -1."""
    indices, cells = np.full(len(data), -1), data.column(subgroups.column)
    # A column that the study does not describe may be one that the site's policy bars.
    if cells is None or cells.isna().all() or cells.name not in data.kinds:
        return indices
    if subgroups.categories:
        column = CategoryColumn(
            name=subgroups.column, categories=subgroups.categories, marks_missing=False
        )
        return category_numbers(cells, column)
    values = as_numbers(cells)
    for index, (low, high) in enumerate(subgroups.ranges):
        is_above = values >= (-np.inf if low is None else low)
        indices[is_above & (values < (np.inf if high is None else high))] = index
    return indices
