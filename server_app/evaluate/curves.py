"""How often an event is true at each score, and the metrics and thresholds that follow."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from common.intervals import Z_95, compute_auroc_variance, compute_proportion_interval
from common.protocol.statistics.vectors import Amount
from common.record import Array
from server_app.evaluate.estimates import Estimate

DRAW_COUNT = 1_000  # of a bootstrap, and of simulated noise
MAX_CELL_COUNT = 200  # to which exact counts are merged for a fit or a bootstrap
MIN_EVENTS = 30  # for an interval that rests on large samples
# Above it a false positive outweighs 99 true positives, and at 1 its weight is infinite.
MAX_DECISION_THRESHOLD = 0.99
# A weak prior on a calibration's intercept and slope, which noise may leave undetermined.
_PRIOR_MEAN, _PRIOR_STD = np.array([0.0, 1.0]), 3.0


def assign_cells(histogram: Array, edges: Array, *, is_noisy: bool) -> Array:
    """Return the cell of each score bin. Exact counts have one for each bin that holds a row.

    Every cell gets the same noise, so noisy counts have few. They divide the rows evenly and,
    for a rare event, also the label variance that the model expects.
    """
    if not is_noisy:
        return np.asarray((np.cumsum(histogram > 0) - 1).clip(min=0))
    probabilities = expit((edges[1:] + edges[:-1]) / 2)
    variances = histogram * probabilities * (1 - probabilities) + 1e-12
    mass = histogram / histogram.sum() + variances / variances.sum()
    cell_count = max(round(histogram.sum() ** 0.5 / 3), 3)
    cells = ((mass.cumsum() - mass / 2) / 2 * cell_count).astype(int).clip(max=cell_count - 1)
    return np.asarray(np.unique(cells, return_inverse=True)[1])


class Observation(NamedTuple):
    """Weighted sums of the events in the score bins."""

    weights: Array  # [sums, bins]
    total: Amount  # [sums]


class ScoreCurve:
    """One ranking's rows and events, over the score bins that hold a row, in rising order."""

    def __init__(
        self,
        histogram: Array,
        edges: Array,
        design_effect: float,
        cell_counts: Amount,
        others: Sequence[Observation] = (),
    ) -> None:
        """`cell_counts` are in the cells of `assign_cells`. If they are noisy, `others` help."""
        used, is_noisy = np.flatnonzero(histogram), bool(cell_counts.variance)
        self.row_counts, self.design_effect = histogram[used], design_effect
        self.logits = (edges[used] + edges[used + 1]) / 2
        self._cuts = (expit(edges[used[:-1] + 1]) + expit(edges[used[1:]])) / 2
        self._terms = np.column_stack([np.ones(len(used)), self.logits])  # of a calibration
        self._cell_indices = assign_cells(histogram, edges, is_noisy=is_noisy)[used]
        self._cell_counts = cell_counts
        self._others = [
            Observation(weights[:, used], total) for weights, total in others if is_noisy
        ]

    @property
    def event_counts(self) -> Array:
        return self._posterior[0]

    @property
    def event_noise(self) -> Array:
        """[draws, bins]: errors that the noise may have left in `event_counts`."""
        return self._posterior[1]

    @cached_property
    def _posterior(self) -> tuple[Array, Array]:
        """Under noise, the calibration fit is a Gaussian prior that the observations update."""
        if not self._cell_counts.variance:
            events = self._cell_counts.values[self._cell_indices].clip(0, self.row_counts)
            return events, np.zeros((1, len(events)))
        weights, observed, noise = self._stack_observations()
        terms, parameters = self._terms, self._calibration_fit[0]
        probabilities = expit(terms @ parameters)
        expected, variances = self.row_counts * probabilities, probabilities * (1 - probabilities)
        prevalence = expected.sum() / self.row_counts.sum()
        # Twice the binomial variance and a floor, because the fit need not have the true shape.
        residual = self.row_counts * (2 * variances + 0.1 * prevalence * (1 - prevalence))
        of_fit = _PRIOR_STD * (self.row_counts * variances)[:, None] * terms
        root = np.hstack([np.diag(residual**0.5), of_fit])  # of the prior covariance
        shared = weights @ root @ root.T
        gain = np.linalg.solve(shared @ weights.T + np.diag(noise), shared)
        generator = np.random.default_rng(0)
        errors = generator.normal(size=(DRAW_COUNT, root.shape[1])) @ root.T
        perturbed = errors @ weights.T + generator.normal(0, noise**0.5, (DRAW_COUNT, len(noise)))
        events = expected + (observed - weights @ expected) @ gain
        return events.clip(0, self.row_counts), errors - perturbed @ gain

    def _stack_observations(self) -> tuple[Array, Array, Array]:
        """Return the weights [sums, bins], the totals and the variances of their noise."""
        used_cells, cell_positions = np.unique(self._cell_indices, return_inverse=True)
        starts = _get_run_starts(len(used_cells))
        cells = np.add.reduceat(np.arange(len(used_cells))[:, None] == cell_positions, starts)
        counts = np.add.reduceat(self._cell_counts.values[used_cells], starts)
        observations = [Observation(cells, Amount(counts, self._cell_counts.variance))]
        observations += self._others
        return (
            np.vstack([o.weights for o in observations]).astype(float),
            np.hstack([o.total.values for o in observations]),
            np.hstack([[o.total.variance] * len(o.weights) for o in observations]),
        )

    @cached_property
    def _calibration_fit(self) -> tuple[Array, Array | None]:
        """Fit a logistic regression on the log-odds to the observations, by quasi-likelihood.

        Returns:
            The intercept and slope, and their covariance, or None if the fit did not converge.
        """
        weights, observed, noise = self._stack_observations()
        terms, parameters = self._terms, np.zeros(2)
        precision = bool(self._cell_counts.variance) / _PRIOR_STD**2
        for _ in range(50):
            probabilities = expit(terms @ parameters)
            weighted = weights * self.row_counts * probabilities * (1 - probabilities)
            covariance = self.design_effect * weighted @ weights.T + np.diag(noise + 1e-9)
            score_weights = np.linalg.solve(covariance, jacobian := weighted @ terms).T
            information = score_weights @ jacobian + precision * np.eye(2)
            if not np.linalg.det(information) > 1e-9:
                break
            score = score_weights @ (observed - weights @ (self.row_counts * probabilities))
            step = np.linalg.solve(information, score - precision * (parameters - _PRIOR_MEAN))
            parameters = parameters + step / max(np.abs(step).max(), 1)
            if np.abs(step).max() < 1e-4:
                return parameters, np.linalg.inv(information)
        return parameters, None

    def estimate_calibration_slope(self) -> Estimate | None:
        """Return the slope with Wald's interval, unless separation or noise invalidates that."""
        (_, slope), covariance = self._calibration_fit
        rarer_count = min(self.event_counts.sum(), (self.row_counts - self.event_counts).sum())
        if covariance is None or (self._cell_counts.variance and rarer_count < MIN_EVENTS):
            return None
        margin = Z_95 * covariance[1, 1] ** 0.5
        return Estimate(slope, slope - margin, slope + margin, self.row_counts.sum())

    def compute_auroc_variance_factor(self) -> float:
        """Return the factor by which DeLong's variance exceeds Hanley and McNeil's, or 1."""
        counts = np.array([self.event_counts, self.row_counts - self.event_counts])
        if (totals := counts.sum(axis=1)).min() < 1:
            return 1
        fractions = counts / totals[:, None]
        placements = (fractions.cumsum(axis=1) - fractions / 2)[::-1]
        means = (fractions * placements).sum(axis=1)
        variance = ((fractions * (placements - means[:, None]) ** 2).sum(axis=1) / totals).sum()
        return max(float(variance / (compute_auroc_variance(means[0], *totals) + 1e-12)), 1)

    def _get_hits(self, events: Array, *, is_reversed: bool) -> tuple[Array, Array]:
        """Return the positives and the rows in each bin, from the likeliest positive down.

        With `is_reversed`, the positives are the rows of which the event is false.
        """
        if is_reversed:
            return self.row_counts - events, self.row_counts
        return events[..., ::-1], self.row_counts[::-1]

    def _compute_precision(self, hits: Array, rows: Array) -> Array:
        """Return the average precision along the last axis.

        The rows of a fine bin are tied. Those of a coarse one, under noise, are in random order.
        """
        unranked = (1 - 1 / np.maximum(rows, 1)) / 2 if self._cell_counts.variance else 0
        found, flagged = (counts.cumsum(axis=-1) - unranked * counts for counts in (hits, rows))
        precisions = found / np.maximum(flagged, 1)
        return np.asarray((hits * precisions).sum(axis=-1) / np.maximum(hits.sum(axis=-1), 1e-9))

    def compute_average_precision(self, *, is_reversed: bool = False) -> float:
        return float(
            self._compute_precision(*self._get_hits(self.event_counts, is_reversed=is_reversed))
        )

    def estimate_average_precision(self, *, is_reversed: bool = False) -> Estimate:
        hits, rows = self._get_hits(self.event_counts, is_reversed=is_reversed)
        value, row_count = float(self._compute_precision(hits, rows)), rows.sum()
        starts = _get_run_starts(len(rows))
        counts = np.add.reduceat([hits, rows - hits], starts, axis=1)
        draws = np.random.default_rng(0).multinomial(
            max(round(row_count / self.design_effect), 1), counts.ravel() / row_count, DRAW_COUNT
        )
        samples = np.vstack([counts[None], draws.reshape(DRAW_COUNT, *counts.shape)])
        original, *resampled = self._compute_precision(samples[:, 0], samples.sum(axis=1))
        low, high = value + np.quantile(resampled, [0.025, 0.975]) - original
        if hits.sum() < MIN_EVENTS * self.design_effect or high - low < 1e-9:
            # A bootstrap cannot draw a mistake that the sample lacks (Boyd et al. 2013).
            successes = value * hits.sum(), (1 - value) * hits.sum()
            low, high = compute_proportion_interval(*successes, self.design_effect)
        perturbed = (self.event_counts + self.event_noise).clip(0, self.row_counts)
        errors = (
            self._compute_precision(*self._get_hits(perturbed, is_reversed=is_reversed)) - value
        )
        below, above = np.hypot([value - low, high - value], Z_95 * np.mean(errors**2) ** 0.5)
        return Estimate.from_margins(value, below, above, row_count)

    def compute_operating_points(self, *, is_reversed: bool) -> pd.DataFrame:
        """Return what each threshold between two bins gives, from flagging no row to all.

        Net benefit is Vickers and Elkin's (2006).
        """
        threshold = np.concatenate([[1], 1 - self._cuts if is_reversed else self._cuts[::-1], [0]])
        counts = self._get_hits(self.event_counts, is_reversed=is_reversed)
        hits, flagged = (np.append(0, np.cumsum(count)) for count in counts)
        alarms = flagged - hits
        odds = threshold / np.where(threshold <= MAX_DECISION_THRESHOLD, 1 - threshold, np.nan)
        return pd.DataFrame(
            {
                "threshold": threshold,
                "sensitivity": hits / max(hits[-1], 1),
                "specificity": 1 - alarms / max(alarms[-1], 1),
                "precision": hits / np.where(flagged, flagged, np.nan),
                "net_benefit": (hits - np.where(alarms, odds * alarms, 0)) / flagged[-1],
                "net_benefit_of_all": (hits[-1] - odds * alarms[-1]) / flagged[-1],
            }
        )


def _get_run_starts(count: int) -> Array:
    """Return the first indices of at most `MAX_CELL_COUNT` even runs of `count` entries."""
    return np.unique(np.arange(MAX_CELL_COUNT) * count // MAX_CELL_COUNT)
