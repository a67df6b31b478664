"""From cells and labels to a dataset: the steps that every modality's reader shares."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from common.data import row_keys
from common.data.copies import Ties
from common.data.dataset import Dataset, Table
from common.data.labels import mapped_labels, refuse_continuous
from common.data.people import linked
from common.record import Array
from common.study.data import DataSettings


def assembled(
    table: Table, labels: pd.Series, hashes: Array, study: DataSettings, **known: Any
) -> Dataset:
    """In the order of the source, with each row a person of its own. `known` are other fields."""
    keys, labels = row_keys.numbered(hashes), mapped_labels(labels, study)
    refuse_continuous(labels, study)
    places = np.arange(len(keys))
    return Dataset(table.cells, table.text_columns, keys, places, keys, labels, **known)


def with_group(data: Dataset, name: str | None) -> Dataset:
    """With the rows that share a value of this column as one person."""
    if not name or (groups := data.column(name)) is None:
        return data
    people = np.where(groups.isna(), data.keys, data.identities(name).view(np.int64))
    return replace(data, people=people, person_columns=[str(groups.name)])


def with_copies(data: Dataset, ties: Ties, hashes: Array) -> Dataset:
    """A copy joins the first of its kind, whose key `numbered` gave as if it were alone."""
    alone = ties.copied & (data.people == data.keys)
    people = np.where(alone, row_keys.mix(hashes).view(np.int64), data.people)
    return replace(data, people=linked(people, (ties.first + 1) * ties.copied))
