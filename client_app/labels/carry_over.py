"""Stored labels and queries follow their rows when a study's classes or the site's file change."""

import logging

import numpy as np

from client_app.labels.fingerprints import fingerprints_of, remember_rows
from client_app.labels.row_matching import RowMatcher, one_to_one
from client_app.labels.store import ALL_RUNS, Store
from client_app.labels.tasks import class_named, classes_of, label_column_of, task_of
from common.data.dataset import Dataset
from common.data.row_keys import digest
from common.formats.notes import JOIN, read_join
from common.protocol.requests import Join
from common.record import Array
from common.study.names import value_key

log = logging.getLogger("fedlantern.data")

_SETTLED = "settled"  # a note of what was last looked through, so that it is searched only once


def related_tasks(store: Store, task: str) -> list[str]:
    """Those with the same label column, the one labelled last first."""
    return [each for each in store.tasks() if label_column_of(each) == label_column_of(task)]


def carry_over(store: Store, join: Join, data: Dataset | None) -> None:
    """Cheap when nothing has changed. A simulation gives no `data`, since its rows never change."""
    if data is None:
        return
    task = task_of(join.agreed)
    keys, state = _keys_and_state(store, task, data)
    if len(keys) and state != store.recall(ALL_RUNS, _SETTLED):
        tasks, before = related_tasks(store, task), set(store.labels(task))
        joins = list(map(read_join, reversed(store.notes_named(JOIN))))
        joins = [each for each in joins if task_of(each.agreed) in tasks]
        moves = _find_rows(store, join, joins, data, keys[data.positions(keys) < 0])
        with store.transaction():
            for each in tasks:
                store.move(each, each, moves)
            for each in tasks:
                if each != task:
                    _adopt(store, each, join, joins)
            keys, state = _keys_and_state(store, task, data)
            store.note(ALL_RUNS, _SETTLED, state)
            _report(store, task, data, before)
    if data.has_cells:
        with store.transaction():  # as a lock: the site, its page and an import all come here
            remember_rows(store.state, data, join.study, keys)


def _keys_and_state(store: Store, task: str, data: Dataset) -> tuple[Array, bytes]:
    """Every stored row, and a digest that changes with the file and with what is out of place."""
    rows = {each: np.array(store.rows(each), np.int64) for each in related_tasks(store, task)}
    own = rows.pop(task, np.empty(0, np.int64))
    elsewhere = sorted((each, keys.tobytes()) for each, keys in rows.items())
    facts = [task, data.names, data.keys.sum(), own[data.positions(own) < 0].tobytes(), elsewhere]
    return np.unique(np.concatenate([own, *rows.values()])), digest(repr(facts).encode()).to_bytes(
        8
    )


def _find_rows(
    store: Store, join: Join, joins: list[Join], data: Dataset, lost_keys: Array
) -> dict[int, int]:
    if not data.has_cells:  # a file is its own key
        return {}
    finder, moves, unseen = RowMatcher(data), dict[int, int](), lost_keys
    for kept in fingerprints_of(store.state, join.study, lost_keys):
        moves |= one_to_one(finder.by_fingerprints(kept))
        unseen = np.setdiff1d(unseen, kept.keys)
    layouts = {repr(each.agreed.features.names): each for each in joins if not each.study.id}
    for earlier in layouts.values():
        if len(unseen):
            moves |= one_to_one(finder.by_keys_alone(unseen, earlier))
            unseen = np.setdiff1d(unseen, list(moves))
    return moves


def _adopt(store: Store, former: str, join: Join, joins: list[Join]) -> None:
    """A label whose class is gone stays under its task, with its query, until the class returns."""
    task, labels = task_of(join.agreed), store.labels(former)
    studies = [each.study for each in joins if task_of(each.agreed) == former]
    classes = {name: class_named(name, join.study, join.agreed) for name in classes_of(former)}
    merged = [new for new in classes.values() if list(classes.values()).count(new) > 1]
    for old, name in (pair for study in studies for pair in study.label_map.items()):
        if class_named(old, join.study, join.agreed) not in (None, classes.get(value_key(name))):
            classes[value_key(name)] = None  # it stood for what are now several classes
    moving = set(store.rows(former))
    for row, label, *_ in labels.values():
        if label is None:
            same = any(classes.values())
        elif new := classes.get(value_key(label)):
            if not (same := new not in merged and value_key(new) == value_key(label)):
                store.copy_label(former, task, row, new)  # the finer one stays for its own task
        else:
            same = False
        if not same:
            moving.remove(row)
    store.move(former, task, {row: row for row in moving})


def _report(store: Store, task: str, data: Dataset, before: set[int]) -> None:
    rows = {row for each in related_tasks(store, task) for row in store.labels(each)}
    keys = np.array(list(rows), np.int64)
    present, own = set(keys[data.positions(keys) >= 0].tolist()), store.labels(task).keys()
    carried = len(present & own - before)
    left = {
        "whose rows have changed, left the file or now look like others": len(rows - present),
        "whose classes this study does not have": len(present - own),
    }
    if carried or any(left.values()):
        whys = " and ".join(f"{count} {why}" for why, count in left.items() if count)
        log.warning(
            "Carried over %d labels from earlier classes or columns; %d could not be%s.",
            carried,
            sum(left.values()),
            whys and f": {whys}. They are kept, and apply again if those return",
        )
