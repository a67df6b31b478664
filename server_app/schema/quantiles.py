"""The federation's distribution of one number, as a histogram whose crowded bins are cut finer."""

from dataclasses import dataclass

import numpy as np

from common.modalities.table.histograms import MAGNITUDE_EDGES, PARTS
from common.record import Array

NOISE_FLOOR = 4  # deviations, below which a noisy bin counts as empty
BINS_A_DOUBLING = 4
NEARLY_ALL = 0.95  # which leaves room for noise, and for a few values that were filled in


@dataclass(frozen=True)
class Distribution:
    """Only the bins that hold something, in order."""

    starts: Array
    ends: Array
    counts: Array
    missing: float

    @classmethod
    def of(cls, magnitudes: Array, noise: float) -> Distribution:
        """From a column's total of `Magnitudes`."""
        counts, missing = magnitudes[:-1], magnitudes[-1] * (magnitudes[-1] > NOISE_FLOOR * noise)
        if noise:
            near = np.convolve(counts, np.ones(BINS_A_DOUBLING), "same") / BINS_A_DOUBLING**0.5
            stands_out = np.maximum(counts, near) > NOISE_FLOOR * noise
            counts = counts * (stands_out & (counts > 2 * noise))
        used = np.flatnonzero(counts > 0)
        return cls(MAGNITUDE_EDGES[used], MAGNITUDE_EDGES[used + 1], counts[used], float(missing))

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    @property
    def middles(self) -> Array:
        return np.asarray((self.starts + self.ends) / 2)

    @property
    def is_whole(self) -> bool:
        """Whether the bins that are narrow enough to tell hold whole numbers, zero aside."""
        telling = self.counts * (self.ends - self.starts < 1) * (self.starts * self.ends > 0)
        return bool(telling @ (np.ceil(self.starts) < self.ends) > NEARLY_ALL * telling.sum())

    def crowded(self, least: float, *, detailed: bool = False) -> Array:
        """The bins that are worth cutting, by their places."""
        is_wide = self.ends - self.starts > 2.0**-40
        # Where most rows have one value, such as no capital gain, the detail lies in the rest.
        rows = (self.total - self.counts.max(initial=0)) / 32 if detailed else self.total / 8
        return np.flatnonzero(is_wide & (self.counts >= max(rows, least)))

    def refined(self, places: Array, parts: Array, noise: float) -> Distribution:
        """With these bins replaced by their `parts`, [places, PARTS]."""
        parts = parts * (parts > 2 * noise)
        places, parts = places[parts.any(axis=1)], parts[parts.any(axis=1)]
        parts = parts * (self.counts[places] / parts.sum(axis=1))[:, None]
        edges = np.linspace(self.starts[places], self.ends[places], PARTS + 1, axis=1)
        starts, ends, counts = (
            np.append(np.delete(old, places), new[parts > 0])
            for old, new in [
                (self.starts, edges[:, :-1]),
                (self.ends, edges[:, 1:]),
                (self.counts, parts),
            ]
        )
        order = np.argsort(starts)
        return Distribution(starts[order], ends[order], counts[order], self.missing)

    def quantiles(self, *shares: float) -> list[float]:
        """As if the values within a bin were evenly spread."""
        after = np.cumsum(self.counts)
        wanted = np.array(shares) * self.total
        at = np.searchsorted(after, wanted).clip(max=len(after) - 1)
        within = 1 - (after[at] - wanted) / self.counts[at]
        return list(map(float, self.starts[at] + within * (self.ends[at] - self.starts[at])))
