"""Saving and loading the snapshots that held-out statistics are computed from."""

import hashlib

import numpy as np
from pydantic import TypeAdapter

from client_app.labels.store import ALL_RUNS, Store
from client_app.privacy.label_accountant import LabelAccountant
from common.protocol import wire
from common.protocol.bins import assign_score_bins
from common.protocol.statistics.protocol import Scored
from common.protocol.statistics.snapshot import Snapshot, SnapshotName, SnapshotRequest
from common.record import Array

_SNAPSHOT = TypeAdapter(Snapshot)


def save_snapshot(
    request: SnapshotRequest,
    rows: Scored,
    keys: Array,
    accountant: LabelAccountant,
    *,
    is_protected: bool,
) -> None:
    """Keep the predictions for `rows`, whose row keys are `keys`, under the request's name.

    If they equal the last ones, the last snapshot stays. A repeated evaluation is then the same
    question over the same rows, even if it was that evaluation which spent their budget.
    """
    store = accountant.store
    content = keys, rows.labels, rows.predicted, rows.probabilities, np.array(is_protected)
    digest = hashlib.sha256(wire.encode(request) + b"".join(a.tobytes() for a in content))
    digest.update(repr([accountant.lifetime_budget, accountant.get_cost(1)]).encode())
    snapshot = _read(store, request.name)
    if not (snapshot and snapshot.digest == digest.hexdigest()):
        is_included = (
            accountant.find_affordable(keys, request.budget_fraction)
            if is_protected
            else np.ones(len(keys), bool)
        )
        snapshot = Snapshot(
            run=accountant.run,
            digest=digest.hexdigest(),
            revision=snapshot.revision + 1 if snapshot else 1,
            class_count=rows.probabilities.shape[1],
            keys=keys[is_included],
            subject_ids=rows.people[is_included],
            labels=rows.labels[is_included],
            predictions=rows.predicted[is_included],
            score_bins=assign_score_bins(rows.probabilities[is_included], is_coarse=is_protected),
        )
    snapshot = snapshot.model_copy(update={"run": accountant.run})
    store.note(ALL_RUNS, f"snapshot {request.name}", wire.encode(snapshot))


def load_snapshot(store: Store, run: str, class_count: int, name: SnapshotName) -> Snapshot:
    """Return the snapshot `name`, which is empty if the site has made none in this run."""
    snapshot = _read(store, name)
    return snapshot if snapshot and snapshot.run == run else Snapshot.create_empty(class_count)


def _read(store: Store, name: SnapshotName) -> Snapshot | None:
    saved = store.recall(ALL_RUNS, f"snapshot {name}")
    return wire.decode(saved, _SNAPSHOT, limit=None) if saved else None
