"""A site's rows, as they have been read."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from common.data import row_keys
from common.data.origin import Origin
from common.data.people import identities
from common.record import Array
from common.study.names import column_key, keys_among

ColumnKind = Literal["number", "flag", "date", "category", "text", "empty", "identifier"]


@dataclass(frozen=True, eq=False)
class Table:
    """Cells without labels: all that a model needs to predict."""

    frame: pd.DataFrame
    text_columns: list[str]
    # Which of the frame's rows these are, if not all. A large table is then never copied.
    order: Array | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.frame if self.order is None else self.order)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    @property
    def cells(self) -> pd.DataFrame:
        return (
            self.frame if self.order is None else self.frame.take(self.order).reset_index(drop=True)
        )

    def __getitem__(self, own_name: str) -> pd.Series:
        column = self.frame[own_name]
        if self.order is None:
            return column
        return pd.Series(
            column.array.take(self.order), name=own_name, dtype=column.dtype, copy=False
        )

    def take(self, rows: Array) -> Table:
        return replace(self, order=rows if self.order is None else self.order[rows])

    def column(self, name: str) -> pd.Series | None:
        own_name = self.own_name(name)
        return None if own_name is None else self[own_name]

    def own_name(self, name: str) -> str | None:
        """The table's spelling of a column's name."""
        return self._own_names.get(self._key(name))

    @cached_property
    def _own_names(self) -> dict[str, str]:
        key = keys_among(self.names)
        return {key(name): name for name in self.names}

    def _key(self, name: str) -> str:
        return name if name in self._own_names else column_key(name)

    @property
    def texts(self) -> list[str]:
        columns = [self[self._own_names[self._key(name)]] for name in self.text_columns]
        filled = [column.fillna("").tolist() for column in columns]
        return ["\n".join(parts) for parts in zip(*filled, strict=True)]


@dataclass(frozen=True, eq=False)
class Dataset(Table):
    """Rows in the order of their keys, so that the order in the file changes nothing."""

    keys: Array
    places: Array  # among the records of their file, from 0
    people: Array  # equal for the rows of one person, and for the copies of a row
    labels: pd.Series  # missing where a row is unlabelled
    kinds: dict[str, ColumnKind]  # of the columns that the study may use
    person_columns: list[str] = field(default_factory=list)  # `group`, and then those found
    naming_columns: list[str] = field(default_factory=list)  # with people's names or numbers
    digests: Array | None = None  # of rows that are files or arrays, and not cells
    # For each column that is keyed otherwise than it is read, its part of the rows' hashes.
    key_parts: dict[str, Array] = field(default_factory=dict)
    origin: Origin | None = None  # of a table that was read from a file; `places` index its records

    modality: str = ""

    @property
    def has_cells(self) -> bool:
        return self.digests is None

    @property
    def content_columns(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind != "identifier"]

    def key_part(self, own_name: str) -> Array:
        """Summed over the columns, this is the hash that a row's key is made of, without an id."""
        if own_name in self.key_parts:
            return self.key_parts[own_name]
        return row_keys.content_hashes(self[own_name].to_frame())

    def hashes_over(self, column_keys: Collection[str]) -> Array:
        parts = (self.key_part(name) for name in self.names if column_key(name) in column_keys)
        return sum(parts, np.zeros(len(self), np.uint64))

    def identities(self, name: str) -> Array:
        if (column := self.column(name)) is None:
            return np.zeros(len(self), np.uint64)
        return identities(column, is_text=self.kinds.get(str(column.name)) == "text")

    def take(self, rows: Array) -> Dataset:
        return replace(
            self,
            order=rows if self.order is None else self.order[rows],
            keys=self.keys[rows],
            places=self.places[rows],
            people=self.people[rows],
            labels=self.labels.iloc[rows].reset_index(drop=True),
            digests=None if self.digests is None else self.digests[rows],
            key_parts={name: part[rows] for name, part in self.key_parts.items()},
        )

    def positions(self, keys: Array) -> Array:
        """Where these rows lie; -1 for one that is not here."""
        if not len(self):
            return np.full(len(keys), -1)
        nearest = np.searchsorted(self.keys, keys).clip(max=len(self) - 1)
        return np.where(self.keys[nearest] == keys, nearest, -1)
