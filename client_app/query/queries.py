"""A site's queries in a run: asking them, and taking in their answers."""

import logging
import time
from collections.abc import Mapping

import numpy as np
import pandas as pd

from client_app.data.classes import class_numbers
from client_app.data.rows import Rows
from client_app.data.site_data import SiteData
from client_app.labels.carry_over import carry_over
from client_app.labels.store import Store
from client_app.labels.tasks import class_named, task_of
from common.protocol.replies import Status
from common.protocol.requests import Join

log = logging.getLogger("fedlantern.site")
OPEN_QUERIES = 4  # at most, as a multiple of the budget
DAY = 24 * 60 * 60


class Queries:
    """Keeps both sides' labels in step with the store, to which people and processes also write."""

    def __init__(
        self,
        join: Join,
        store: Store,
        site_data: SiteData,
        sides: tuple[Rows, Rows],
        daily_limit: int | None,
    ) -> None:
        self._join, self._store, self._sides = join, store, sides
        self._oracle, self._whole, self._daily_limit = (
            site_data.oracle,
            site_data.whole,
            daily_limit,
        )
        self.task, self._version = task_of(join.agreed), (0, 0)
        self.refresh()

    def were_asked_in(self, round_: int) -> bool:
        return self._store.has_asked(self._join.run, round_)

    def ask(self, round_: int, reasons: Mapping[int, str]) -> None:
        """`reasons` are by row key."""
        self._store.ask(self.task, self._join.run, round_, reasons)

    def refresh(self) -> None:
        if self._store.version() == self._version:
            return
        carry_over(self._store, self._join, self._whole)
        version = self._store.version()
        queries = self._store.queries(self.task)
        asked = np.array([query.row for query in queries], np.int64)
        chosen = asked[np.array([query.run == self._join.run for query in queries], bool)]
        stored = self._store.labels(self.task)
        names = pd.Series([each.label for each in stored.values()], dtype=object)
        answers = class_numbers(names, self._join.agreed)
        for rows in self._sides:
            rows.update(asked, chosen, np.array(list(stored), np.int64), answers)
        self._version = version

    def consult_oracle(self) -> None:
        self.refresh()
        for rows in self._sides:
            if self._oracle and len(rows.open):
                answers: dict[int, str | None] = {}
                for row, label in self._oracle.answer(rows.data.take(rows.open)).items():
                    if label is None:
                        answers[row] = None
                    elif name := class_named(label, self._join.study, self._join.agreed):
                        answers[row] = name
                    else:
                        log.warning("Refused the label '%s', which is not a class.", label)
                # A person may have been quicker than the oracle.
                self._store.record(self.task, answers, self._oracle.name, overwrite=False)
        self.refresh()

    def status(self) -> Status:
        (training, held_out), study = self._sides, self._join.study
        waiting, labelled = len(training.open) + len(held_out.open), training.labelled
        if study.evaluate:  # Nothing is trained on.
            labelled = labelled[:0]
        allowed = room = max(
            0, min(len(training.candidates), OPEN_QUERIES * study.budget - waiting)
        )
        if self._daily_limit is not None:
            allowed = max(0, self._daily_limit - self._store.asked_since(time.time() - DAY))
        return Status(
            labels=len(labelled) + held_out.answered,
            trainable=len(labelled) if training.are_enough(labelled, study.min_count) else 0,
            waiting=waiting,
            room=min(room, allowed),
            paused=room > 0 and allowed == 0 and self._daily_limit != 0,
        )
