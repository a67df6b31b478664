"""The sums over held-out rows from which `server_app.evaluate` estimates a model's metrics."""

from typing import Literal

import numpy as np

from common.errors import SiteError
from common.modalities.schema import Subgroups
from common.protocol.bins import compute_centred_ranks, get_ranking_count
from common.protocol.statistics.held_out import NOISY, HeldOutStatistic, LabelStatistic
from common.protocol.statistics.protocol import Side, Sources
from common.protocol.statistics.snapshot import Snapshot
from common.protocol.statistics.subgroups import find_subgroup_members
from common.record import Array, Disclosure


class GroupedStatistic(HeldOutStatistic):
    """Its first axis has one entry for each of `subgroups`, or else one for all rows."""

    subgroups: list[Subgroups] = []

    @property
    def group_count(self) -> int:
        return sum(len(column.names) for column in self.subgroups) or 1

    @property
    def groups_per_row(self) -> int:
        return len(self.subgroups) or 1

    def find_members(self, rows: Snapshot, split: Side) -> Array:
        """Return whether each row is in each group: [groups, rows]."""
        if not self.subgroups:
            return np.ones((1, len(rows.keys)), bool)
        if self.subgroups != split.schema.subgroups:
            raise SiteError("not-joined", "Was asked about subgroups that the schema lacks.")
        return find_subgroup_members(split.data, rows.keys, self.subgroups)


class RowCounts(GroupedStatistic):
    """[groups, (rows, subjects, the snapshot's revision)].

    The revision tells the coordinator that a question has a new answer, because a label changed.
    """

    name: Literal["row counts"] = "row counts"

    may_leave_by_site = True
    disclosure = Disclosure(
        "Each round",
        "How many held-out rows and subjects have a label, and how often those have changed",
        "Uses no label's value.",
        under_dp_sgd="the same",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.group_count, 3

    def part(self, site: Sources) -> Array:
        counts = super().part(site)
        return counts[:, [0, 0, 2]] if site.privacy.dp_sgd else counts  # subjects follow from cells

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        subject_ids = (rows.subject_ids[members] for members in self.find_members(rows, split))
        return np.array([[len(ids), len(np.unique(ids)), rows.revision] for ids in subject_ids])


class PredictedCounts(GroupedStatistic):
    """[groups, classes]."""

    name: Literal["predicted counts"] = "predicted counts"
    class_count: int

    disclosure = Disclosure(
        "Each round", "The held-out rows that are predicted as each class", "Uses no label."
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.group_count, self.class_count

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        return _count_by_group(rows.predictions, self.find_members(rows, split), self.class_count)


class ScoreHistogram(GroupedStatistic):
    """[groups, rankings, bins]."""

    name: Literal["score histogram"] = "score histogram"
    class_count: int
    bin_count: int

    disclosure = Disclosure(
        "Each round",
        "A histogram of the model's scores on the held-out rows",
        "Uses no label. Its 73 or so bins are fixed in advance.",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.group_count, get_ranking_count(self.class_count), self.bin_count

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        members = self.find_members(rows, split)
        return np.stack([_count_by_group(b, members, self.bin_count) for b in rows.score_bins], 1)


class CorrectCounts(GroupedStatistic, LabelStatistic):
    """[groups]."""

    name: Literal["correct counts"] = "correct counts"

    may_leave_by_site = True
    disclosure = Disclosure(
        "Each round",
        "The held-out rows that the model predicts correctly",
        NOISY,
        under_dp_sgd="the same",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.group_count,)

    @property
    def squared_sensitivity(self) -> float:
        return self.groups_per_row

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        return np.asarray((self.find_members(rows, split) & rows.is_correct).sum(axis=1))


class OutcomeCounts(GroupedStatistic, LabelStatistic):
    """[groups, (correct, incorrect), true classes].

    Its sensitivity, like that of `CorrectCounts`, also holds for replacing a whole row.
    """

    name: Literal["outcome counts"] = "outcome counts"
    class_count: int

    may_leave_by_site = True
    disclosure = Disclosure(
        "Each round",
        "For each class, the held-out rows that the model predicts correctly and incorrectly",
        NOISY,
        under_dp_sgd="the same",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.group_count, 2, self.class_count

    @property
    def squared_sensitivity(self) -> float:
        return 2 * self.groups_per_row

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        outcomes = self.class_count * ~rows.is_correct + rows.labels
        counts = _count_by_group(outcomes, self.find_members(rows, split), 2 * self.class_count)
        return counts.reshape(self.shape)


class RankSums(GroupedStatistic, LabelStatistic):
    """[groups, ranked classes]: the sum of the centred ranks of a class's rows, for AUROC.

    `ranks` is [groups, ranked classes, bins]. Without it, rows are ranked within the site.
    """

    name: Literal["rank sums"] = "rank sums"
    class_count: int
    ranks: Array | None = None

    may_leave_by_site = True
    disclosure = Disclosure(
        "Each round", "For AUROC, the sum of the ranks of each class's held-out rows", NOISY
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.group_count, 1 if self.class_count == 2 else self.class_count

    @property
    def squared_sensitivity(self) -> float:
        return 0.5**2 * min(self.shape[1], 2) * self.groups_per_row

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        sums, events = np.zeros(self.shape), rows.events
        for group, members in enumerate(self.find_members(rows, split)):
            for ranking in range(self.shape[1]):
                bins = rows.score_bins[ranking, members]
                ranks = (
                    compute_centred_ranks(np.bincount(bins))
                    if self.ranks is None
                    else self.ranks[group, ranking].clip(-0.5, 0.5)
                )
                sums[group, ranking] = ranks[bins[events[ranking, members]]].sum()
        return sums


class CellCounts(LabelStatistic):
    """[rankings, cells]: the rows in each cell of which the ranking's event is true.

    A cell is a run of score bins. `cell_indices` is [rankings, bins].
    """

    name: Literal["cell counts"] = "cell counts"
    cell_indices: Array

    disclosure = Disclosure(
        "At the end",
        "For calibration and thresholds, the held-out rows of a class in each range of scores",
        NOISY,
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.cell_indices), int(self.cell_indices.max()) + 1

    @property
    def squared_sensitivity(self) -> float:
        return min(len(self.cell_indices), 3)  # the old class, the new class, and correctness

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        by_ranking = zip(self.cell_indices, rows.score_bins, rows.events, strict=True)
        event_cells = (cells[bins[events]] for cells, bins, events in by_ranking)
        return np.array([np.bincount(cells, minlength=self.shape[1]) for cells in event_cells])


class ConfusionCounts(LabelStatistic):
    """[true classes, predicted classes]."""

    name: Literal["confusion counts"] = "confusion counts"
    class_count: int

    disclosure = Disclosure(
        "At the end", "With three classes or more, the confusion matrix of the held-out rows", NOISY
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.class_count, self.class_count

    @property
    def squared_sensitivity(self) -> float:
        return 2

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        counts = np.zeros(self.shape)
        np.add.at(counts, (rows.labels, rows.predictions), 1)
        return counts


def _count_by_group(values: Array, members: Array, value_count: int) -> Array:
    return np.array([np.bincount(values[mask], minlength=value_count) for mask in members])
