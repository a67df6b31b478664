"""Recovering bits from noisy linear measurements, which is what a sum over rows is."""

from itertools import product

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.spatial import KDTree
from scipy.special import expit

from common.record import Array

MAX_DEVIATIONS = 6.0  # of the noise; a larger residual counts as impossible
MAX_ENUMERATED_BITS = 32
NEIGHBOUR_COUNT = 8
MIN_SPARE_EQUATIONS = 20  # to estimate the noise from
PROPAGATION_STEPS = 40
MAX_SIGNAL_TO_NOISE = 1e3  # keeps expectation propagation well conditioned


def recover_bits(effects: Array, residual: Array, noise: Array | float) -> tuple[Array, Array]:
    """Solve `bits @ effects + noise = residual`.

    Args:
        effects: [bits, equations], what each bit adds to the measurements if it is 1.
        residual: [equations], the measurements less their value if every bit is 0.
        noise: The standard deviation of the noise, for all equations or for each.

    Returns:
        For each bit, a score that rises with its odds, and 1 or -1 if it is proven 1 or 0.
    """
    effects, residual = effects / noise, residual / noise
    directions, gains, basis = np.linalg.svd(effects, full_matrices=False)
    is_measured = gains > 1e-3
    directions, gains, basis = directions[:, is_measured], gains[is_measured], basis[is_measured]
    if not len(gains):
        return np.zeros(len(effects)), np.zeros(len(effects), int)
    effects, measured = directions * gains, basis @ residual
    # What no bit explains is noise, even if the statistic does not declare it.
    if (spare_count := len(residual) - len(gains)) >= MIN_SPARE_EQUATIONS:
        excess = max(np.linalg.norm(residual - measured @ basis) / np.sqrt(spare_count), 1)
        effects, measured, gains = effects / excess, measured / excess, gains / excess
    capacity = np.log2(1 + gains**2 / 4).sum() / 2  # in bits
    rank = (gains > 2 * MAX_DEVIATIONS).sum()
    is_enumerable = rank < len(effects) <= min(MAX_ENUMERATED_BITS, capacity)
    if is_enumerable and len(solutions := _enumerate_solutions(effects, measured)):
        means = 2 * solutions.mean(axis=0) - 1
        return MAX_DEVIATIONS * means, np.trunc(means).astype(int)
    damping = np.minimum(1, MAX_SIGNAL_TO_NOISE / gains)
    log_odds = _propagate_expectations(effects * damping, measured * damping)
    return np.arcsinh(log_odds), _prove_bits(effects, measured, log_odds > 0)


def _enumerate_solutions(effects: Array, measured: Array) -> Array:
    """[solutions, bits] by a meet-in-the-middle search; none if they are too many to list."""
    left, right = np.array_split(effects, 2)
    left_bits, right_bits = (np.array([*product((0, 1), repeat=len(x))]) for x in (left, right))
    distances, neighbours = KDTree(right_bits @ right).query(
        measured - left_bits @ left,
        k=NEIGHBOUR_COUNT,
        distance_upper_bound=np.sqrt(len(measured)) + MAX_DEVIATIONS,
    )
    is_solution = np.isfinite(distances) & ~np.isfinite(distances[:, -1]).any()
    return np.hstack([left_bits[is_solution.nonzero()[0]], right_bits[neighbours[is_solution]]])


def _propagate_expectations(effects: Array, measured: Array) -> Array:
    """Each bit's posterior log-odds under unit noise, by expectation propagation (Minka 2001)."""
    gram, projection = effects @ effects.T, effects @ measured
    precisions, shifts = np.full(len(effects), 4.0), np.full(len(effects), 2.0)
    for _ in range(PROPAGATION_STEPS):
        covariance = np.linalg.inv(gram + np.diag(precisions))
        cavity_precisions = 1 / covariance.diagonal() - precisions
        cavity_shifts = covariance @ (projection + shifts) / covariance.diagonal() - shifts
        log_odds = cavity_shifts - cavity_precisions / 2
        means = expit(log_odds)
        matched = np.maximum(1 / np.maximum(means * (1 - means), 1e-5) - cavity_precisions, 0.1)
        shifts = 0.7 * shifts + 0.3 * (means * (matched + cavity_precisions) - cavity_shifts)
        precisions = 0.7 * precisions + 0.3 * matched
    return np.asarray(log_odds)


def _prove_bits(effects: Array, measured: Array, guesses: Array) -> Array:
    """The guesses that hold in every solution with each bit between 0 and 1, as 1 or -1.

    A linear program maximises the open guesses' total error. Under 1, none of them can be wrong.
    """
    gains, signs = np.linalg.norm(effects, axis=0), np.where(guesses, 1, -1)
    limits = (measured - MAX_DEVIATIONS) / gains, (measured + MAX_DEVIATIONS) / gains
    constraint = LinearConstraint((effects / gains).T, *limits)
    is_open = np.linalg.norm(effects, axis=1) > MAX_DEVIATIONS
    while is_open.any():
        result = milp(signs * is_open, constraints=constraint, bounds=Bounds(0, 1))
        if not result.success:
            break
        errors = np.abs(result.x - guesses) * is_open
        if errors.sum() < 0.9:
            return np.asarray(signs * is_open)
        is_open &= errors < errors.max() / 2
    return np.zeros(len(guesses), int)
