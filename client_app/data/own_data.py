"""A deployed site's rows: its operator's file, read again whenever it changes."""

import logging
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from client_app.data.classes import are_exceptions, common_classes, rare_labels
from client_app.data.notices import note_giveaways, note_people, note_rare_labels
from client_app.data.periods import Periods
from client_app.data.site_data import SiteData
from client_app.labels.oracles import FunctionOracle, LookUp
from common.data.dataset import Dataset
from common.data.recoding import label_codes
from common.data.row_keys import mix
from common.errors import UserError
from common.modalities import load_dataset
from common.modalities.table.giveaways import giveaways
from common.study import Study

if TYPE_CHECKING:
    from client_app.data.cache import Cache

log = logging.getLogger("fedlantern.site")

HELD_OUT = 5  # one person in so many


@dataclass
class OwnData:
    path: Path
    answers: Path | None = None  # labels to look up, for rehearsals
    function: str | None = None  # the operator's oracle, as module:function
    cache: Cache | None = None
    site: str = ""  # its name in `recode`
    federation_size: None = None
    _loaded: tuple[tuple[Study, list[int]], SiteData] | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def site_data(self, study: Study) -> SiteData:
        with self._lock:
            version = study, self._stamp()
            if self._loaded is None or self._loaded[0] != version:
                try:
                    self._loaded = version, self._read(study)
                except UserError as error:
                    if self._loaded is None or self._loaded[0][0] != study:
                        raise
                    log.error("Going on with the file as it was before. %s", error)
                    self._loaded = version, self._loaded[1]
            return self._loaded[1]

    def _stamp(self) -> list[int]:
        folders = [self.path, *self.path.glob("*/"), *self.path.glob("*/*/")]
        watched = [*folders, *filter(None, [self.answers])]
        facts = [path.stat() for path in watched if path.exists()]
        return [fact for each in facts for fact in (each.st_mtime_ns, each.st_size)]

    def _read(self, study: Study) -> SiteData:
        basis = f"{self.site} {self.path} {self._stamp()} {study.model_dump_json()}"
        read_now = set[str]()

        def load(slot: str, path: Path) -> Dataset:
            def read() -> Dataset:
                read_now.add(slot)
                return load_dataset(path, study, site=self.site, guessing=slot == "data")

            return self.cache.dataset(slot, basis, read) if self.cache else read()

        data, function = load("data", self.path), None
        leaks = giveaways(data, study.label)
        if "data" in read_now:  # and not from the cache, which a stock node opens for each message
            _note_reading(data, study, leaks)
        if self.function:
            in_own_codes = study.changed({"label_map": label_codes(study, self.site)})
            function = FunctionOracle(self.function, in_own_codes)
        rare = rare_labels(data, study.min_count, study.classes)
        training, held_out = Periods.of(data, study).sides if study.hold_out else _drawn(data)
        return SiteData(
            training=training,
            held_out=held_out,
            classes=common_classes(data, study.min_count),
            oracle=LookUp(load("answers", self.answers)) if self.answers else function,
            cache=self.cache if data.has_cells else None,
            basis=basis,
            giveaways=leaks,
            rare=list(rare) if are_exceptions(rare, data.labels.count()) else [],
            whole=data,
        )


def _note_reading(data: Dataset, study: Study, leaks: list[str]) -> None:
    note_people(data, study)
    note_giveaways(leaks)
    note_rare_labels(data, study)
    if study.hold_out:
        Periods.of(data, study).note()


def _drawn(data: Dataset) -> tuple[Dataset, Dataset]:
    """Which side a row is on depends on its person alone, so new rows do not move it."""
    reserved = mix(data.people.view(np.uint64)) % HELD_OUT == 0
    return data.take(np.flatnonzero(~reserved)), data.take(np.flatnonzero(reserved))
