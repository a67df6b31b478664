"""Expected calibration error (ECE) over ten equal-width bins of probability.

With two classes it is that of one class's probability. With more it is the top-class error of
Guo et al. (2017): the predicted class's probability against the accuracy of the prediction.
"""

import numpy as np
from scipy.special import expit

from common.intervals import Z_95
from common.record import Array
from server_app.evaluate.curves import DRAW_COUNT, ScoreCurve
from server_app.evaluate.estimates import Estimate

BIN_COUNT = 10


class Calibration:
    """Sums over the rows in each bin of probability that holds a row."""

    def __init__(self, curve: ScoreCurve) -> None:
        probabilities = expit(curve.logits)
        indices = (BIN_COUNT * probabilities).astype(int).clip(max=BIN_COUNT - 1)
        in_bin = indices[:, None] == np.unique(indices)
        self._probability_sums = curve.row_counts * probabilities @ in_bin
        self._event_counts, self._event_noise = (
            curve.event_counts @ in_bin,
            curve.event_noise @ in_bin,
        )
        self._row_counts = curve.row_counts @ in_bin
        self._subject_count = self._row_counts.sum() / curve.design_effect
        self._gaps = (self._event_counts - self._probability_sums) / self._row_counts.sum()

    @property
    def error(self) -> float:
        return float(np.abs(self._gaps).sum())

    def estimate_error(self) -> Estimate:
        """Return the ECE with its interval.

        The bootstrap adds Agresti and Coull's pseudo-counts, so a sample without an error still
        has a variance. Noise inflates the estimate most in bins whose true gap is zero, so the
        lower margin takes each gap to be as near zero as the data allows.
        """
        row_counts, gaps = self._row_counts, self._gaps
        counts = np.array([self._event_counts, (row_counts - self._event_counts).clip(min=0)])
        smoothed = counts * self._subject_count + Z_95**2 / 2 * row_counts
        fractions, draw_size = smoothed / smoothed.sum(), max(round(self._subject_count), 1)
        draws = np.random.default_rng(1).multinomial(draw_size, fractions.ravel(), DRAW_COUNT)
        deviations = draws.reshape(DRAW_COUNT, *fractions.shape) / draw_size - fractions
        noise = deviations[:, 0] - deviations.sum(axis=1) * self._probability_sums / row_counts
        noise += self._event_noise / row_counts.sum()
        min_gaps = np.sign(gaps) * (np.abs(gaps) - Z_95 * noise.std(axis=0)).clip(min=0)
        inflation = np.abs(min_gaps + noise).sum(axis=1) - np.abs(min_gaps).sum()
        deflation = -noise @ np.where(gaps < 0, -1, 1)
        below, above = np.quantile([inflation, deflation], 0.975, axis=1).tolist()
        return Estimate.from_margins(self.error, below, above, row_counts.sum())

    def build_curve(self, min_rows: float) -> Array:
        """Return [points, (predicted, observed, rows)], merging bins of under `min_rows` rows."""
        points, filled = [0], 0.0
        for row_count in self._row_counts.tolist():
            is_full = (filled := filled + row_count) >= min_rows
            points.append(points[-1] + is_full)
            filled *= not is_full
        merged = np.clip(points[:-1], None, max(points[-1] - 1, 0))  # a remainder joins the last
        sums = self._probability_sums, self._event_counts, self._row_counts
        predicted, observed, row_counts = (np.bincount(merged, values) for values in sums)
        return np.column_stack([predicted / row_counts, observed / row_counts, row_counts])
