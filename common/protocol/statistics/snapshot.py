"""A site's labelled held-out rows under one model, fixed so that several sums cover the same."""

from typing import Literal

import numpy as np
from pydantic import Field

from common.protocol.bins import get_ranking_count
from common.record import Array, Record

# A round's model; the final model on the rows that choose its threshold, on the rows that score
# it, and at each site; and the model that a site trains on its labels alone.
SnapshotName = Literal["round", "tuning", "final", "site", "alone"]


class SnapshotRequest(Record):
    """Asks a site to evaluate the request's weights, and to keep the result under `name`.

    The snapshot holds only the rows whose labels can still pay `budget_fraction` of the run's
    evaluation budget. With `is_external_only`, a site that has trained a model holds none.
    """

    name: SnapshotName
    budget_fraction: float = Field(gt=0, le=1)
    is_external_only: bool = False


class Snapshot(Record):
    """It never leaves the site. Each array has one entry for each row."""

    run: str
    digest: str  # of the rows, labels and predictions before the budget excluded any
    revision: int  # how often the digest under this name has changed
    class_count: int
    keys: Array
    subject_ids: Array
    labels: Array
    predictions: Array
    score_bins: Array  # [rankings, rows]

    @classmethod
    def create_empty(cls, class_count: int) -> Snapshot:
        no_rows = np.empty(0, np.int64)
        return cls(
            run="",
            digest="",
            revision=0,
            class_count=class_count,
            keys=no_rows,
            subject_ids=no_rows,
            labels=no_rows,
            predictions=no_rows,
            score_bins=np.empty((get_ranking_count(class_count), 0), np.int16),
        )

    @property
    def is_correct(self) -> Array:
        return np.asarray(self.predictions == self.labels)

    @property
    def events(self) -> Array:
        """[rankings, rows]: whether the event of each ranking is true of each row."""
        if self.class_count == 2:
            return np.asarray(self.labels[None] == 1)
        return np.vstack([self.labels == np.arange(self.class_count)[:, None], self.is_correct])
