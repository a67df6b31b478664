"""Keeps labelled rows on their side of the hold-out when their keys or people change.

Otherwise a model would be scored on rows that it has been trained on.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from client_app.data.periods import Periods
from client_app.data.site_data import SiteData
from client_app.labels.store import Store
from client_app.labels.tasks import task_of
from common.data.dataset import Dataset
from common.data.row_keys import digest
from common.protocol.requests import Join
from common.record import Array
from common.study import Study
from common.study.names import column_key

_NOTE = "sides"
_SEEN = np.dtype([("key", "<i8"), ("content", "<u8"), ("held_out", "?")])


def with_sides_kept(store: Store, join: Join, site_data: SiteData) -> SiteData:
    """A person's rows go together, and to training if they were on both sides.

    Under a hold-out by date no row changes sides: one that was trained on is only not scored.
    """
    if (data := site_data.whole) is None:
        return site_data
    drawn, training = np.zeros((2, len(data)), bool)
    drawn[data.positions(site_data.held_out.keys)] = True
    training[data.positions(site_data.training.keys)] = True
    labelled = np.flatnonzero(data.labels.notna() & (drawn | training))
    seen = np.frombuffer(store.recall(join.run, _NOTE) or b"", _SEEN)
    new = labelled[~np.isin(data.keys[labelled], seen["key"])]
    contents = _modelled_contents(data, join, new)
    present = data.positions(seen["key"]) >= 0
    known = [
        _sides_of_queries(store, join, data),
        (data.positions(seen["key"][present]), seen["held_out"][present]),
    ]
    for side in (True, False):
        rows = new[np.isin(contents, seen["content"][~present & (seen["held_out"] == side)])]
        known.append((rows, np.full(len(rows), side)))
    rows, were_held_out = map(np.concatenate, zip(*known, strict=True))
    people = pd.Series(data.people)
    held_out = drawn | people.isin(data.people[rows[were_held_out]]).to_numpy()
    held_out &= ~people.isin(data.people[rows[~were_held_out]]).to_numpy()
    if join.study.hold_out:
        held_out &= drawn
    else:
        training = ~held_out
    if len(new):
        added = np.rec.fromarrays([data.keys[new], contents, held_out[new]], _SEEN)
        store.note(join.run, _NOTE, seen.tobytes() + added.tobytes())
    if np.array_equal(held_out, drawn):
        return site_data
    return _with_sides(site_data, data, training, held_out)


def never_trained_on(studies: list[Study], site_data: SiteData) -> SiteData:
    """With only those rows held out that each of these studies held out, by date or at random."""
    if (data := site_data.whole) is None or not any(study.hold_out for study in studies):
        return site_data
    drawn = np.isin(data.keys, site_data.held_out.keys)
    own = [Periods.of(data, study).scored if study.hold_out else drawn for study in studies]
    held_out = np.all(own, axis=0)
    return _with_sides(site_data, data, ~held_out, held_out)


def _with_sides(site_data: SiteData, data: Dataset, training: Array, held_out: Array) -> SiteData:
    return replace(
        site_data,
        training=data.take(np.flatnonzero(training)),
        held_out=data.take(np.flatnonzero(held_out)),
        basis=f"{site_data.basis} {digest(held_out.tobytes())}",
    )


def _sides_of_queries(store: Store, join: Join, data: Dataset) -> tuple[Array, Array]:
    """Only an audit asks about a held-out row. An earlier study's queries do not bind a person
    with several rows: it may not have known of groups, and nearly all would go to training."""
    queries = store.queries(task_of(join.agreed))
    rows = data.positions(np.array([query.row for query in queries], np.int64))
    audited = np.array([query.reason == "audit" for query in queries], bool)
    of_this_run = np.array([query.run == join.run for query in queries], bool)
    alone = ~pd.Series(data.people).duplicated(keep=False).to_numpy()
    binding = (rows >= 0) & (of_this_run | alone[rows])
    return rows[binding], audited[binding]


def _modelled_contents(data: Dataset, join: Join, rows: Array) -> Array:
    """A hash of the columns that the run uses, which can neither come nor go while it lasts."""
    if not data.has_cells or join.study.id:
        return np.asarray(data.keys[rows].view(np.uint64))
    return data.take(rows).hashes_over(set(map(column_key, join.agreed.column_names)))
