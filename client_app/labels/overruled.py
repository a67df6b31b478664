"""A label in the site's own file outranks a stored one, and the operator is told when it does."""

import logging

import numpy as np

from client_app.labels.store import ALL_RUNS, Store
from client_app.labels.tasks import class_named, task_of
from common.data.dataset import Dataset
from common.protocol.requests import Join
from common.study.names import value_key

log = logging.getLogger("fedlantern.data")

_TOLD = "overruled"  # a note of the rows that were last reported


def overruled(store: Store, join: Join, data: Dataset | None) -> dict[int, str]:
    """By row, the class that the file gives where the store has another."""
    if data is None:
        return {}
    stored = {
        row: own.label for row, own in store.labels(task_of(join.agreed)).items() if own.label
    }
    at = data.positions(np.array(list(stored), np.int64))
    written = data.labels.iloc[at[at >= 0]].set_axis(data.keys[at[at >= 0]]).dropna()
    classes = {name: class_named(name, join.study, join.agreed) for name in written.unique()}
    return {
        row: name
        for row, label in zip(written.index.tolist(), written, strict=True)
        if (name := classes[label]) and value_key(name) != value_key(stored[row])
    }


def report_overruled(store: Store, join: Join, data: Dataset | None) -> None:
    rows = np.array(sorted(overruled(store, join, data)), np.int64)
    told = np.frombuffer(store.recall(ALL_RUNS, _TOLD) or b"", np.int64)
    if not np.array_equal(rows, told):
        store.note(ALL_RUNS, _TOLD, rows.tobytes())
    if np.setdiff1d(rows, told).size:
        log.warning(
            "The site's file overrules %d of the labels given here: it labels those rows "
            "otherwise, and is what the study uses. History on the labelling page lists them.",
            len(rows),
        )
