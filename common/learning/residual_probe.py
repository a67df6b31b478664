"""A linear probe from one noisy sum, which each label enters once.

The sum is of the gradients of the cross-entropy, each taken under the probe of its time. The probe
is that sum, preconditioned by the covariance of all rows: dual averaging (Nesterov 2009). Unlike
class means, gradients are not biased by choosing the rows near the decision boundary.
"""

from typing import NamedTuple

import numpy as np

from common.record import Array

INTERCEPT_FEATURE = 0.25  # beside a vector of unit length
RIDGE = 4.0  # times the mean eigenvalue of the covariance
FULL_RIDGE_UNTIL = 1_000  # labels, beyond which the ridge falls with their number
NOISE_WEIGHT = 4.0  # of the noise's variance, in a Wiener filter on each principal component
NAME_WEIGHT = 1.5  # of a class's name, in rows
LOGIT_SPREAD = 2.5  # the standard deviation of a row's logits
REFERENCE_SPREAD = 1.0  # the same, of the logits from which residuals are taken
SPREAD_PER_LABEL = 0.3  # of the logits before scaling, times the root of the number of classes


class Probe(NamedTuple):
    """A linear model over standardised vectors."""

    weights: Array  # [classes, width]
    biases: Array  # [classes]
    label_count: int  # that it was fitted to


def clip_rows(rows: Array, max_norm: float) -> Array:
    """Return `rows`, each scaled down to an L2 norm of at most `max_norm`."""
    rows = np.nan_to_num(rows.astype(np.float64))
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True) / max_norm, 1))


def get_probe_features(vectors: Array) -> Array:
    """Return [rows, width + 1]: each standardised vector at unit length, and a constant."""
    return np.column_stack([clip_rows(vectors, 1), np.full(len(vectors), INTERCEPT_FEATURE)])


def get_reference_probabilities(logits: Array) -> Array:
    """Return the softened probabilities [rows, classes] from which residuals are taken."""
    odds = np.exp((logits - logits.max(axis=1, keepdims=True)) * (REFERENCE_SPREAD / LOGIT_SPREAD))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def estimate_covariance(products: Array, noise: float) -> Array:
    """Return the covariance of unit vectors, whose trace is 1, from a noisy U'U.

    Noise alone gives eigenvalues up to twice `noise` times the root of the width. Larger ones are
    shrunk by the inverse of their bias (Benaych-Georges and Nadakuditi 2011), and the others share
    what is left of the trace.

    Args:
        products: [width, width], symmetric.
        noise: The standard deviation of the noise in each entry.
    """
    eigenvalues, basis = np.linalg.eigh(products)
    radius = noise * np.sqrt(len(products))
    is_signal = eigenvalues > 2 * radius
    shrunk = np.sqrt(np.maximum(eigenvalues**2 - 4 * radius**2, 0)) * is_signal
    remainder = max(float(eigenvalues.sum() - shrunk.sum()), float(radius), 1e-9)
    shrunk = np.maximum(shrunk, remainder / max(int((~is_signal).sum()), 1) if noise else 1e-9)
    return np.asarray((basis * (shrunk / shrunk.sum())) @ basis.T)


def fit_residual_probe(
    sums: Array,
    variance: float,
    label_count: int,
    covariance: Array,
    names: Array,
    prior: Probe | None = None,
) -> Probe:
    """Fit the probe.

    Args:
        sums: [classes, width + 1], the residuals times `get_probe_features`.
        variance: Of the noise in each of `sums`.
        label_count: The rows in `sums`.
        covariance: [width, width], from `estimate_covariance`.
        names: [classes, width], the standardised vector of each class's name, or zeros.
        prior: The probe under which the first residuals were taken, if there was one.
    """
    class_count, width = names.shape
    eigenvalues, basis = np.linalg.eigh(covariance)
    eigenvalues = np.append(eigenvalues.clip(min=1e-12), INTERCEPT_FEATURE**2)
    basis = np.block([[basis, np.zeros((width, 1))], [np.zeros((1, width)), 1]])
    to_standardised = np.append(np.full(width, width**-0.5), INTERCEPT_FEATURE)

    def get_spread(coefficients: Array) -> float:
        centred = coefficients - coefficients.mean(axis=0)
        return float(np.sqrt(np.square(centred).mean(axis=0)[:-1] @ eigenvalues[:-1])) + 1e-12

    signal = eigenvalues * label_count / class_count
    filtered = sums @ basis * (signal / (signal + NOISE_WEIGHT * variance + 1e-12))
    filtered += NAME_WEIGHT * clip_rows(names, 1) @ basis[:-1]
    ridge = RIDGE / width * min(FULL_RIDGE_UNTIL / max(label_count, 1), 1)
    coefficients = filtered / (eigenvalues + ridge)
    if prior:
        earlier = np.column_stack([prior.weights, prior.biases]) / to_standardised @ basis
        prior_spread = SPREAD_PER_LABEL * prior.label_count / np.sqrt(class_count)
        coefficients += earlier * (prior_spread / get_spread(earlier))
    coefficients -= coefficients.mean(axis=0)
    scaled = LOGIT_SPREAD / get_spread(coefficients) * coefficients @ basis.T * to_standardised
    return Probe(scaled[:, :-1], scaled[:, -1], label_count)
