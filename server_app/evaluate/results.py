"""All that the totals of an evaluation say about one model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from common.formats.run_folder import INTERVAL_SCORES, Figures
from common.modalities.schema import Schema
from common.protocol.bins import compute_centred_ranks
from common.protocol.statistics.rules import RuleCoverage, RuleLabels
from common.protocol.statistics.scores import (
    CellCounts,
    ConfusionCounts,
    RankSums,
    ScoreHistogram,
)
from common.protocol.statistics.vectors import Amount, Totals
from common.record import Array
from common.rules import Rule, macro_f1
from server_app.evaluate.calibration import Calibration
from server_app.evaluate.curves import Observation, ScoreCurve
from server_app.evaluate.estimates import Estimate, Metrics, average_estimates
from server_app.evaluate.group_counts import CLASS_CORRELATION_FACTOR, GroupCounts
from server_app.evaluate.questions import Questions
from server_app.explain.rules import Confusion


def build_curve(
    questions: Questions, totals: Totals, ranking: int, others: Sequence[Observation] = ()
) -> ScoreCurve:
    histogram, (counts, variance) = totals[ScoreHistogram].values[0, ranking], totals[CellCounts]
    design_effect, cell_counts = (
        GroupCounts(totals).design_effect,
        Amount(counts[ranking], variance),
    )
    return ScoreCurve(histogram, questions.score_edges, design_effect, cell_counts, others)


def flatten_metrics(metrics: Metrics) -> Figures:
    """Return the metrics as the columns of metrics.csv and sites.csv."""
    columns: Figures = {name: estimate.value for name, estimate in metrics.items()}
    for name in metrics.keys() & INTERVAL_SCORES:
        columns |= {f"{name}_low": metrics[name].low, f"{name}_high": metrics[name].high}
    return columns


class Results:
    """`totals` are those of both sums, and `rules` are in the order of `final_rules`."""

    def __init__(
        self,
        questions: Questions,
        totals: Totals,
        schema: Schema,
        min_count: int,
        rules: list[Rule],
    ) -> None:
        self._questions, self._totals, self._rules = questions, totals, rules
        self._positive, self._min_count = schema.positive_class, min_count
        self.counts, self.is_noisy = GroupCounts(totals), questions.is_noisy

    @cached_property
    def curves(self) -> list[ScoreCurve]:
        """One for each ranking, if cells were counted."""
        if CellCounts not in self._totals:
            return []
        histograms, curves = self._totals[ScoreHistogram].values[0], []
        (rank_sums,), rank_variance = self._totals[RankSums]
        for ranking, histogram in enumerate(histograms):
            all_bins = np.ones((1, len(histogram)))
            if ranking == len(rank_sums):
                others = [Observation(all_bins, self.counts.sum_outcomes(range(ranking), []))]
            else:
                ranked = [ranking if self._positive is None else 1]
                rank_sum = Amount(rank_sums[ranking], rank_variance)
                others = [
                    Observation(all_bins, self.counts.sum_outcomes(ranked, ranked)),
                    Observation(compute_centred_ranks(histogram)[None], rank_sum),
                ]
            curves.append(build_curve(self._questions, self._totals, ranking, others))
        return curves

    @cached_property
    def _variance_factors(self) -> dict[int, float]:
        factors = [curve.compute_auroc_variance_factor() for curve in self.curves]
        return dict(enumerate(factors * (1 if self._positive is None else 2)))

    @cached_property
    def _count_metrics(self) -> Metrics:
        return self.counts.estimate_metrics(self._positive, self._min_count, self._variance_factors)

    @property
    def has_auroc(self) -> bool:
        return "auroc" in self._count_metrics

    def _get_precision_curves(self) -> list[ScoreCurve]:
        """Average precision needs each class that has rows to stand out from the noise."""
        if not (self.curves and self.has_auroc):
            return []
        if self._positive is not None:
            return self.curves
        classes = [] if self.counts.find_swamped_classes() else self.counts.find_classes(1)
        return [self.curves[index] for index in classes]

    def build_row(self) -> Figures:
        """Return the model's columns of metrics.csv. They need no bootstrap."""
        row = flatten_metrics(self._count_metrics) | self._compute_rule_metrics()
        row |= dict.fromkeys(["test_rows", "classed_rows"], round(self.counts.row_count))
        if self.curves:
            row["calibration_error"] = Calibration(self.curves[-1]).error
        if curves := self._get_precision_curves():
            values = [c.compute_average_precision(is_reversed=self._positive == 0) for c in curves]
            row["average_precision"] = float(np.mean(values))
        return row

    def estimate_metrics(self) -> Metrics:
        metrics = dict(self._count_metrics)
        if curves := self._get_precision_curves():
            values = [c.estimate_average_precision(is_reversed=self._positive == 0) for c in curves]
            mean = average_estimates(values, [1] * len(values), CLASS_CORRELATION_FACTOR)
            if mean.value > 1 - 1e-9:  # without a mistake, only the rarest class bounds it
                mean = min(values, key=lambda estimate: estimate.low)
            metrics["average_precision"] = mean._replace(row_count=self.counts.row_count)
        if self.curves and "auroc" in metrics:
            metrics["calibration_error"] = Calibration(self.curves[-1]).estimate_error()
            if slope := self._positive is not None and self.curves[0].estimate_calibration_slope():
                metrics["calibration_slope"] = slope
        return metrics

    def estimate_class_metrics(self, index: int) -> Metrics:
        return self.counts.estimate_class_metrics(index, self._variance_factors.get(index, 1))

    def estimate_confusion(self) -> Array | None:
        """Return the rows [true classes, predicted classes]."""
        if self._positive is not None:
            (true_first, true_second), (false_second, false_first) = self.counts.outcomes
            counts = np.array([[true_first, false_second], [false_first, true_second]])
        elif ConfusionCounts in self._totals:
            counts, variance = self._totals[ConfusionCounts]
            # Donoho and Johnstone's universal threshold, or noise would fill most empty cells.
            counts = counts * (counts**2 > 2 * variance * np.log(counts.size))
            np.fill_diagonal(counts, self.counts.outcomes[0])
        else:
            return None
        return np.asarray(counts.round().clip(min=0).astype(int))

    def build_calibration_curve(self) -> Array | None:
        """Return [points, (predicted, observed, rows)], of the positive or the likeliest class."""
        if not self.curves:
            return None
        min_rows = self._min_count * self.counts.design_effect
        points = Calibration(self.curves[-1]).build_curve(min_rows)
        if self._positive == 0:
            return np.column_stack([1 - points[:, :2], points[:, 2]])[::-1]
        return points

    @cached_property
    def _rule_precisions(self) -> dict[Rule, Estimate]:
        if RuleLabels not in self._totals:
            return {}
        (hits, variance), covered = self._totals[RuleLabels], self._totals[RuleCoverage].values
        return {
            rule: self.counts.estimate_fraction(Amount(hits[index], variance), covered[index])
            for index, rule in enumerate(self._rules)
        }

    def describe_rule_precisions(self) -> dict[Rule, str]:
        def describe(precision: Estimate) -> str:
            if precision.row_count < self._min_count:
                return "withheld for too few rows"
            interval = f" [{precision.low:.0%}, {precision.high:.0%}]" if self.is_noisy else ""
            return f"{precision.value:.1%}{interval} of {precision.row_count:,.0f}"

        return {rule: describe(precision) for rule, precision in self._rule_precisions.items()}

    def _compute_rule_metrics(self) -> Figures:
        """Return means over each class's best rule, which is its first."""
        best = {rule.for_class: rule for rule in reversed(self._rule_precisions)}
        confusions, row_count = [], self.counts.row_count
        for index, rule in best.items():
            precision, _, _, covered = self._rule_precisions[rule]
            hits, class_size = precision * covered, self.counts.outcomes[:, index].sum()
            class_size = np.clip(class_size, hits, row_count - covered + hits)
            confusions.append(Confusion(*map(round, [row_count, class_size, covered, hits])))
        if not confusions:
            return {}
        return {
            "rule_accuracy": float(np.mean([confusion.accuracy for confusion in confusions])),
            "rule_macro_f1": float(np.mean([macro_f1(*confusion) for confusion in confusions])),
        }
