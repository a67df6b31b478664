"""The metrics that follow from counts: of all rows, of a subgroup or of a site."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from common.intervals import (
    compute_auroc_interval,
    compute_proportion_interval,
    shrink_noisy_estimate,
)
from common.protocol.statistics.scores import (
    CorrectCounts,
    OutcomeCounts,
    PredictedCounts,
    RankSums,
    RowCounts,
)
from common.protocol.statistics.vectors import Amount, Totals
from common.record import Array
from server_app.evaluate.estimates import Estimate, Metrics, average_estimates

MIN_SIGNAL_TO_NOISE = 4  # standard deviations, by which a class's size must exceed its noise
CLASS_CORRELATION_FACTOR = 2  # on a mean's variance, since each mistake counts against two classes
_COMPLEMENTS = np.array([[1, -1], [-1, 1]])  # the covariance of a count and the rest of its total
_GROUPED = RowCounts, PredictedCounts, CorrectCounts, OutcomeCounts, RankSums


class GroupCounts:
    """One group's entry in the totals of an evaluation's two sums."""

    def __init__(self, totals: Totals, group: int = 0) -> None:
        self._totals = {
            kind: Amount(totals[kind].values[group], totals[kind].variance)
            for kind in _GROUPED
            if kind in totals
        }
        self.row_count, self.subject_count, _ = self._totals[RowCounts].values.tolist()
        self.design_effect = self.row_count / max(self.subject_count, 1)

    @cached_property
    def _outcomes(self) -> tuple[Array, Array]:
        """The flattened `OutcomeCounts` and their covariance, given all else that is known."""
        values, variance = self._totals[OutcomeCounts]
        counts, covariance = values.ravel(), variance * np.eye(values.size)
        if not variance:
            return counts, covariance
        constraints: list[tuple[Array, Array, float]] = [
            (np.ones(values.size), self.row_count, 0.0)
        ]
        if CorrectCounts in self._totals:
            constraints.append((np.repeat([1, 0], values.shape[1]), *self._totals[CorrectCounts]))
        if PredictedCounts in self._totals and values.shape[1] == 2:
            constraints.append((np.array([1, 0, 0, 1]), self._totals[PredictedCounts].values[0], 0))
        for coefficients, observed, noise in constraints:  # generalised least squares
            shared = covariance @ coefficients
            gain = shared / (coefficients @ shared + noise)
            counts = counts + gain * (observed - coefficients @ counts)
            covariance = covariance - np.outer(gain, shared)
        return counts, covariance

    @property
    def outcomes(self) -> Array:
        """[(correct, incorrect), true classes]. Noise can make a count negative."""
        return self._outcomes[0].reshape(2, -1)

    def sum_outcomes(self, correct: Sequence[int], incorrect: Sequence[int]) -> Amount:
        """Return the correct rows of some classes plus the incorrect rows of some."""
        counts, covariance = self._outcomes
        indices = [*correct, *(len(counts) // 2 + index for index in incorrect)]
        return Amount(counts[indices].sum(), max(covariance[np.ix_(indices, indices)].sum(), 0))

    def estimate_accuracy(self) -> Estimate:
        if OutcomeCounts not in self._totals:
            return self.estimate_fraction(self._totals[CorrectCounts], self.row_count)
        correct = self.sum_outcomes(range(self.outcomes.shape[1]), [])
        return self.estimate_fraction(correct, self.row_count)

    def estimate_fraction(self, count: Amount, row_count: float) -> Estimate:
        """Return `count` as a fraction of `row_count`, which has no noise."""
        successes = float(np.clip(count.values, 0, row_count))
        return self._estimate_proportion(
            successes, row_count - successes, count.variance * _COMPLEMENTS
        )

    def estimate_metrics(
        self, positive: int | None, min_count: int, variance_factors: Mapping[int, float] = {}
    ) -> Metrics:
        """Return each metric that the counts allow.

        Args:
            positive: Of two classes, the one that sensitivity is about.
            min_count: A metric by class needs classes that may have this many subjects.
            variance_factors: By class, multiplies the sampling variance of its AUROC.
        """
        metrics = {"accuracy": self.estimate_accuracy()}
        if OutcomeCounts not in self._totals:
            return metrics
        commonest = [int(self.outcomes.sum(axis=0).argmax())]
        baseline = self.sum_outcomes(commonest, commonest)
        metrics["commonest_class_accuracy"] = self.estimate_fraction(baseline, self.row_count)
        large_classes = self.find_classes(min_count * self.design_effect)
        if positive is not None:
            for index, recall, precision in [
                (positive, "sensitivity", "positive_predictive_value"),
                (1 - positive, "specificity", "negative_predictive_value"),
            ]:
                if index in large_classes:
                    metrics[recall] = self._estimate_recall([index])
                if (estimate := self._estimate_precision(index)).row_count >= min_count:
                    metrics[precision] = estimate
        if len(large_classes) < 2:
            return metrics
        pools = self._pool_classes() if positive is None else [[0], [1]]
        weights, recalls = list(map(len, pools)), list(map(self._estimate_recall, pools))
        # The recalls of two classes share the noise of their counts, though not their rows.
        noise = self.sum_outcomes([0, 1], []).variance if positive is not None else 0
        sampling = self.row_count * metrics["accuracy"].value * (1 - metrics["accuracy"].value)
        factor = 1 + 0.5 * noise / (noise + sampling + 1e-9)
        metrics["balanced_accuracy"] = average_estimates(recalls, weights, factor)
        if RankSums in self._totals and positive is not None:
            metrics["auroc"] = self._estimate_auroc([1], variance_factors.get(1, 1))
        elif RankSums in self._totals:
            factors = (CLASS_CORRELATION_FACTOR * variance_factors.get(p[0], 1) for p in pools)
            aurocs = list(map(self._estimate_auroc, pools, factors, strict=True))
            metrics["auroc"] = average_estimates(aurocs, weights)
        for name in metrics.keys() & {"balanced_accuracy", "auroc"}:
            metrics[name] = metrics[name]._replace(row_count=self.row_count)
        return metrics

    def estimate_class_metrics(self, index: int, variance_factor: float = 1) -> Metrics:
        """Return the metrics of one class against the rest, where they have rows."""
        metrics = {
            "sensitivity": self._estimate_recall([index]),
            "positive_predictive_value": self._estimate_precision(index),
        }
        if RankSums in self._totals and 1 <= metrics["sensitivity"].row_count < self.row_count:
            ranked = 1 if self.outcomes.shape[1] == 2 else index
            metrics["auroc"] = self._estimate_auroc([ranked], variance_factor)
        return {name: estimate for name, estimate in metrics.items() if estimate.row_count >= 1}

    @cached_property
    def _noise_margin(self) -> float:
        """Of a class's number of rows."""
        return MIN_SIGNAL_TO_NOISE * self.sum_outcomes([0], [0]).noise

    def find_classes(self, min_rows: float) -> list[int]:
        """Return the classes that have `min_rows`, or might have but for the noise."""
        largest = self.outcomes.sum(axis=0) + self._noise_margin
        return np.flatnonzero(largest >= min_rows - 1e-6).tolist()

    def find_swamped_classes(self) -> list[int]:
        """Return the classes that have too few rows, beside the noise, for a ratio of their own."""
        return np.flatnonzero(self.outcomes.sum(axis=0) < self._noise_margin).tolist()

    def _pool_classes(self) -> list[list[int]]:
        swamped = self.find_swamped_classes()
        pools = [[index] for index in self.find_classes(1) if index not in swamped]
        return [*pools, swamped] if swamped else pools

    def _estimate_recall(self, classes: list[int]) -> Estimate:
        return self._estimate_ratio(classes, classes)

    def _estimate_precision(self, index: int) -> Estimate:
        if PredictedCounts in self._totals:
            predicted_count = self._totals[PredictedCounts].values[index]
            return self.estimate_fraction(self.sum_outcomes([index], []), predicted_count)
        if self.outcomes.shape[1] == 2:
            return self._estimate_ratio([index], [1 - index])
        return self._estimate_proportion(0, 0)

    def _estimate_ratio(self, correct: list[int], incorrect: list[int]) -> Estimate:
        successes, failures = self.sum_outcomes(correct, []), self.sum_outcomes([], incorrect)
        variances = successes.variance, failures.variance
        shared = (self.sum_outcomes(correct, incorrect).variance - sum(variances)) / 2
        noise = np.array([[variances[0], shared], [shared, variances[1]]])
        return self._estimate_proportion(float(successes.values), float(failures.values), noise)

    def _estimate_proportion(
        self, successes: float, failures: float, noise: Array | None = None
    ) -> Estimate:
        successes, failures = max(successes, 0), max(failures, 0)
        total = successes + failures
        interval = compute_proportion_interval(successes, failures, self.design_effect, noise)
        value = successes / total if total else 0.5
        if noise is not None:
            gradient = np.array([1 - value, -value]) / max(total, 1)
            value = shrink_noisy_estimate(value, gradient @ noise @ gradient)
        return Estimate(value, *interval, total)

    def _estimate_auroc(self, classes: list[int], variance_factor: float) -> Estimate:
        """Mann and Whitney's U, of each of `classes` against the rest, pooled."""
        rank_sums, rank_variance = self._totals[RankSums]
        rank_sum = rank_sums[classes if len(rank_sums) > 1 else 0].sum()
        size, capacity = self.sum_outcomes(classes, classes), self.row_count * len(classes)
        positives = float(np.clip(size.values, 0.5, capacity - 0.5))
        prevalence = positives / capacity
        scale = positives * (1 - prevalence)
        auroc = float(np.clip(0.5 + rank_sum / scale, 0, 1))
        noise = rank_variance * len(classes), size.variance * (1 - 2 * prevalence) ** 2
        interval = compute_auroc_interval(
            auroc,
            positives / self.design_effect,
            (1 - prevalence) * self.subject_count,
            variance_factor,
            (noise[0] / scale**2, noise[1] / scale**2),
        )
        auroc = shrink_noisy_estimate(auroc, (noise[0] + noise[1] * (auroc - 0.5) ** 2) / scale**2)
        return Estimate(auroc, *interval, self.row_count)
