"""The Skellam mechanism (Agarwal, Kairouz and Liu 2021), for sums of held-out labels.

A sum of Skellam variables is a Skellam variable, so the sites' parts of the noise add up exactly.
"""

import hashlib
import secrets

import numpy as np

from client_app.labels.store import ALL_RUNS
from client_app.privacy.label_accountant import LabelAccountant
from common.protocol import wire
from common.protocol.statistics.held_out import LabelStatistic
from common.protocol.statistics.protocol import Sources, compute_exact_part
from common.protocol.statistics.vectors import Amount
from common.record import Array

GRID_STEPS = 2**10  # in one row. On so fine a grid the mechanism costs what a Gaussian one does,
VARIANCE_MARGIN = 1.01  # but for a higher-order term and for rounding to the grid.


def compute_noise_variance(statistic: LabelStatistic, cost: float) -> float:
    """Return the variance of each total for which the release costs a label `cost`."""
    return VARIANCE_MARGIN * statistic.squared_sensitivity / (2 * cost)


def add_skellam_noise(values: Array, variance: float, generator: np.random.Generator) -> Array:
    draws = generator.poisson(variance * GRID_STEPS**2 / 2, (2, *values.shape))
    return np.asarray((np.rint(values * GRID_STEPS) + draws[0] - draws[1]) / GRID_STEPS)


def release_label_statistic(
    statistic: LabelStatistic,
    sources: Sources,
    accountant: LabelAccountant,
    *,
    context: str,
    noise_fraction: float,
    seed: int | None,
) -> Amount | None:
    """Return the site's noisy part, or None if a label in it cannot pay.

    A repeated question gets the stored answer and costs nothing, even if labels have changed:
    were one site to answer anew while the others repeat their noise, the difference of the two
    totals would carry only that site's fraction of the noise.

    Args:
        statistic: The question.
        sources: The site's data.
        accountant: Charges the labels.
        context: All else that tells this question from another, such as the sum's participants.
        noise_fraction: The site's fraction of the variance.
        seed: Makes a simulated site's noise reproducible. A real site has none.
    """
    question, store = wire.encode(statistic), accountant.store
    cost = accountant.get_cost(statistic.budget_fraction)
    variance = noise_fraction * compute_noise_variance(statistic, cost)
    name = "answer " + hashlib.sha256(f"{context} {variance}".encode() + question).hexdigest()
    if (saved := store.recall(ALL_RUNS, name)) is None:
        rows = sources.load_snapshot(statistic.snapshot)
        values = compute_exact_part(statistic, sources)
        if not np.isfinite(values).all():  # which no noise would hide
            return None
        entropy = secrets.token_bytes(32)
        if seed is not None:
            material = f"{seed} {sources.data.keys[0]} {rows.digest}".encode() + question
            entropy = hashlib.sha256(material).digest()
        saved = add_skellam_noise(values, variance, np.random.default_rng(list(entropy))).tobytes()
        with store.transaction():
            if not accountant.charge(rows.keys, statistic.budget_fraction):
                return None
            store.note(ALL_RUNS, name, saved)
    return Amount(np.frombuffer(saved).reshape(statistic.shape), variance)
