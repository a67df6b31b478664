"""The statistics that an evaluation asks for, and how they divide a run's privacy budget."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from common.modalities.schema import Subgroups
from common.protocol.bins import compute_centred_ranks, get_score_edges
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.rules import RuleCoverage, RuleLabels
from common.protocol.statistics.scores import (
    CellCounts,
    ConfusionCounts,
    CorrectCounts,
    OutcomeCounts,
    PredictedCounts,
    RankSums,
    RowCounts,
    ScoreHistogram,
)
from common.protocol.statistics.snapshot import SnapshotName
from common.protocol.statistics.vectors import Totals
from common.record import Array
from common.rules import Rule
from server_app.evaluate.curves import assign_cells

ROUNDS_FRACTION = 0.25  # of a run's budget, for all rounds together; the final model has the rest
# Of a group's budget. An AUROC needs more than an accuracy for the same relative precision.
_BINARY_WEIGHTS = {OutcomeCounts: 1 / 3, RankSums: 2 / 3}
_MULTICLASS_WEIGHTS = {CorrectCounts: 0.15, OutcomeCounts: 0.35, RankSums: 0.5}


@dataclass(frozen=True)
class Questions:
    """Builds the statistics of one snapshot, for all of its rows or for each of `subgroups`."""

    snapshot: SnapshotName
    class_count: int
    is_noisy: bool
    has_scores: bool = True  # False where no exact count of scores may leave, as under dp-sgd
    subgroups: list[Subgroups] = field(default_factory=list)

    @property
    def score_edges(self) -> Array:
        return get_score_edges(self.class_count, is_coarse=self.is_noisy)

    def build_row_statistics(self) -> list[AnyStatistic]:
        """Return the statistics of the first sum, which use no label."""
        groups: dict[str, Any] = {"snapshot": self.snapshot, "subgroups": self.subgroups}
        if not self.has_scores:
            return [RowCounts(**groups)]
        class_count, bin_count = self.class_count, len(self.score_edges) - 1
        return [
            RowCounts(**groups),
            PredictedCounts(**groups, class_count=class_count),
            ScoreHistogram(**groups, class_count=class_count, bin_count=bin_count),
        ]

    def build_label_statistics(
        self, budget_fraction: float, row_totals: Totals, *, by_class: bool = True
    ) -> list[AnyStatistic]:
        """Return the statistics behind accuracy and, if `by_class`, recalls and AUROC.

        `row_totals` are those of the first sum. Without them, each site ranks its own rows.
        """
        weights = dict(_BINARY_WEIGHTS if self.class_count == 2 else _MULTICLASS_WEIGHTS)
        if not by_class:
            weights = {CorrectCounts: 1}
        if not self.has_scores:
            weights.pop(RankSums, None)
        statistics: list[AnyStatistic] = []
        for kind, weight in weights.items():
            fields: dict[str, Any] = {"subgroups": self.subgroups}
            if kind is not CorrectCounts:
                fields["class_count"] = self.class_count
            if kind is RankSums and row_totals:
                histogram = row_totals[ScoreHistogram].values[:, : self.class_count]
                fields["ranks"] = compute_centred_ranks(histogram)
            fraction = budget_fraction * weight / sum(weights.values())
            statistics.append(kind(**fields, **self._get_common_fields(fraction, row_totals)))
        return statistics

    def build_detail_statistics(
        self, fractions: Mapping[str, float], row_totals: Totals, rules: list[Rule]
    ) -> Iterator[AnyStatistic]:
        """Yield the statistics for those of `curves`, `confusion` and `rules` in `fractions`."""
        fields = {part: self._get_common_fields(fractions[part], row_totals) for part in fractions}
        if "curves" in fields:
            histograms, edges = row_totals[ScoreHistogram].values[0], self.score_edges
            cells = [assign_cells(each, edges, is_noisy=self.is_noisy) for each in histograms]
            yield CellCounts(cell_indices=np.array(cells, np.int16), **fields["curves"])
        if "confusion" in fields:
            yield ConfusionCounts(class_count=self.class_count, **fields["confusion"])
        if "rules" in fields and rules:
            yield RuleCoverage(snapshot=self.snapshot, rules=rules)
            yield RuleLabels(rules=rules, **fields["rules"])

    def _get_common_fields(self, budget_fraction: float, row_totals: Totals) -> dict[str, Any]:
        """Return the fields of every label statistic. Other rows make it another question."""
        nonce = compute_digest(total.values.tobytes() for total in row_totals.values())
        return {"snapshot": self.snapshot, "budget_fraction": budget_fraction, "nonce": nonce}


def compute_digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def count_rows(row_totals: Totals) -> tuple[int, int]:
    """Return the rows and subjects in a first sum, or none if no rows could give its totals."""
    if RowCounts not in row_totals:
        return 0, 0
    row_count, subject_count, _ = row_totals[RowCounts].values[0].round().astype(int).tolist()
    counts = [row_totals[k].values for k in (ScoreHistogram, PredictedCounts) if k in row_totals]
    adds_up = all((c >= 0).all() and (c.sum(axis=-1) == row_count).all() for c in counts)
    return (row_count, subject_count) if adds_up and row_count >= subject_count > 0 else (0, 0)
