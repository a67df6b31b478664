"""95% score intervals of metrics, from counts that may carry noise of a known variance.

An interval holds every value that a z-test would not reject, where the test's variance is the
sampling variance at that value plus that of the noise (Fieller 1954).
"""

from statistics import NormalDist

import numpy as np

from common.record import Array

Z_95 = 1.959964
_OFFSETS = np.geomspace(1e-5, 1, 1_000)  # at which an AUROC is tested, on each side of its estimate


def shrink_noisy_estimate(estimate: float, noise_variance: float) -> float:
    """Return the posterior mean of a metric between 0 and 1, under a uniform prior.

    Otherwise an estimate that is mostly noise would be exactly 0 or 1 much of the time.
    """
    if not noise_variance > 0:
        return estimate
    noise = NormalDist(estimate, noise_variance**0.5)
    return estimate + noise_variance * (noise.pdf(0) - noise.pdf(1)) / (noise.cdf(1) - noise.cdf(0))


def compute_proportion_interval(
    successes: float, failures: float, design_effect: float = 1, noise: Array | None = None
) -> tuple[float, float]:
    """Return the interval of a proportion. Without noise it is Wilson's (1927).

    Args:
        successes: A count of rows, at least 0.
        failures: Likewise.
        design_effect: The rows for each independent subject.
        noise: The covariance [2, 2] of the noise in the two counts.
    """
    total = successes + failures
    (of_successes, shared), (_, of_failures) = np.zeros((2, 2)) if noise is None else noise
    sampling = total * design_effect - 2 * shared
    # Polynomials in the proportion, with the highest power first.
    squared_residual = np.array([total**2, -2 * successes * total, successes**2])
    variance = [of_successes + of_failures - sampling, sampling - 2 * of_successes, of_successes]
    excess = squared_residual - Z_95**2 * np.array(variance)
    accepted = [root.real for root in np.roots(excess) if not root.imag and 0 < root.real < 1]
    accepted += [end for end in (0, 1) if np.polyval(excess, end) <= 1e-12 * (1 + total**2)]
    return float(min(accepted, default=0)), float(max(accepted, default=1))


def compute_auroc_variance(auroc: Array | float, positives: float, negatives: float) -> Array:
    """Return Hanley and McNeil's sampling variance, in the form of Newcombe's (2006) method 5."""
    mean_count = max((positives + negatives) / 2 - 1, 0)
    shape = 1 + mean_count * ((1 - auroc) / (2 - auroc) + auroc / (1 + auroc))
    return np.asarray(auroc * (1 - auroc) * shape / (positives * negatives))


def compute_auroc_interval(
    auroc: float,
    positives: float,
    negatives: float,
    variance_factor: float = 1,
    noise: tuple[float, float] = (0, 0),
) -> tuple[float, float]:
    """Return the interval of an AUROC. Without noise it is Newcombe's (2006) method 5.

    Args:
        auroc: The estimate.
        positives: The subjects that have the class.
        negatives: The other subjects.
        variance_factor: Multiplies the sampling variance.
        noise: The variance that noise in the numerator adds to the estimate, and the relative
            variance of its denominator.
    """
    values = (auroc + np.concatenate([-_OFFSETS, [0], _OFFSETS])).clip(0, 1)
    variances = variance_factor * compute_auroc_variance(values, positives, negatives)
    variances += noise[0] + noise[1] * (values - 0.5) ** 2
    accepted = values[(values - auroc) ** 2 <= Z_95**2 * variances]
    return float(accepted.min()), float(accepted.max())
