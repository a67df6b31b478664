"""The labelling that a site has in hand: its latest study's rows, queries and labels."""

import re
import threading
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from client_app.data.site_data import SiteData
from client_app.labels.carry_over import carry_over
from client_app.labels.store import Query
from client_app.labels.tasks import task_of
from client_app.site import Site
from common.data.dataset import Dataset
from common.data.origin import Origin
from common.errors import UserError
from common.formats.notes import ENDED, JOIN
from common.modalities import modality_of
from common.modalities.protocol import Shown
from common.modalities.table.parsing.source_text import SourceText
from common.protocol.requests import Join

Json = dict[str, Any]

_source_texts = WeakKeyDictionary[Origin, SourceText]()  # Each lasts as long as its dataset.
_source_texts_lock = threading.Lock()


class UnreadableDataError(UserError):
    """The site's file cannot be read with the settings of its latest study."""


def row_name(key: int) -> str:
    """A key as text that neither a spreadsheet nor JavaScript will round."""
    return f"r{key % 2**64:016x}"


def row_key(name: str) -> int | None:
    if not re.fullmatch(r"r[0-9a-f]{16}", name.lower()):
        return None
    return int.from_bytes(bytes.fromhex(name[1:]), signed=True)


@dataclass(frozen=True)
class Task:
    site: Site
    join: Join
    site_data: SiteData

    @classmethod
    def latest(cls, site: Site) -> Task | None:
        join = site.joined(site.store.latest_run(JOIN) or "")
        if join is None:
            return None
        try:
            site_data = site.source.site_data(join.study)
        except UserError as error:
            raise UnreadableDataError(str(error)) from error
        carry_over(site.store, join, site_data.whole)
        return cls(site, join, site_data)

    @property
    def key(self) -> str:
        return task_of(self.join.agreed)

    @property
    def classes(self) -> list[str]:
        return self.join.agreed.classes

    @property
    def sides(self) -> tuple[Dataset, Dataset]:
        return self.site_data.training, self.site_data.held_out

    @property
    def ending(self) -> str | None:
        """`finished`, `stopped` or `failed`, once the site has been told."""
        note = self.site.store.recall(self.join.run, ENDED)
        return None if note is None else note.decode() or "finished"

    def row(self, key: int) -> Dataset | None:
        for side in self.sides:
            if (at := side.positions(np.array([key])))[0] >= 0:
                return side.take(at)
        return None

    def present_key(self, key: int) -> int:
        """For a row that was shown or exported, perhaps before the file's columns changed."""
        if any(side.positions(np.array([key]))[0] >= 0 for side in self.sides):
            return key
        return self.site.store.present_key(key)

    def labels_in_file(self, keys: list[int]) -> dict[int, str | None]:
        """For each of these rows that is in the site's file, the label that it has there."""
        found: dict[int, str | None] = {}
        for side in self.sides:
            at = side.positions(np.array(keys, np.int64))
            labels = [label or None for label in side.labels.iloc[at[at >= 0]].fillna("")]
            found.update(zip(side.keys[at[at >= 0]].tolist(), labels, strict=True))
        return found

    def without_label_in_file(self, keys: list[int]) -> list[int]:
        in_file = self.labels_in_file(keys)
        return [key for key in keys if in_file.get(key, "gone") is None]

    def open_queries(self) -> list[Query]:
        queries = {query.row: query for query in self.site.store.open_queries(self.key)}
        return [queries[row] for row in self.without_label_in_file(list(queries))]

    def show(self, key: int, *, with_image: bool = True) -> Shown:
        """The row as an annotator sees it: each cell as the site's file has it."""
        row = self.row(key)
        assert row is not None
        shown = modality_of(row).display.show(row, self.join.agreed, with_image=with_image)
        if row.origin is None:
            return shown
        cells = self._get_source_text(row.origin).get_cells(int(row.places[0]))
        fields, texts = (
            {name: cells.get(name, text) for name, text in part.items()}
            for part in (shown.fields, shown.texts)
        )
        return Shown(fields, texts, shown.image)

    def _get_source_text(self, origin: Origin) -> SourceText:
        with _source_texts_lock:
            if origin not in _source_texts:
                try:
                    _source_texts[origin] = SourceText(origin, self.site.folder)
                except UserError as error:
                    raise UnreadableDataError(str(error)) from error
            return _source_texts[origin]
