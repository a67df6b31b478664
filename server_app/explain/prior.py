"""The Global Explanation Prior: the sites' attributions, merged so that a few cannot steer it.

Attributions are signed [classes, features], with zeros for a class that a site does not report.
"""

import math
from collections.abc import Sequence

import numpy as np

from common.aggregators import aggregator_named
from common.aggregators.protocol import Updates
from common.record import Array
from common.study import Study
from common.study.explanation import ExplanationSettings

FIRST_ALIGNMENT, DOUBLINGS = 0.01, 7


def alignment_in(round_: int, study: ExplanationSettings) -> float:
    """The round's beta: weak while the prior has to follow the model, and doubling near the end."""
    return study.alignment * max(
        FIRST_ALIGNMENT, 2.0 ** (round_ - max(study.rounds, DOUBLINGS + 1))
    )


def merge(attributions: Sequence[Array], previous: Array | None, study: Study) -> Array:
    """Each class sums to 1 in absolute value.

    A class is merged over the sites that report it: a median over all would be zero if most of
    them lack it. A class that none reports keeps its previous row.
    """
    prior = np.zeros_like(attributions[0]) if previous is None else previous.copy()
    aggregate = aggregator_named(study.prior).aggregate
    for each in range(len(prior)):
        rows = np.array([site[each] for site in attributions if site[each].any()])
        if (
            len(rows)
            and (sizes := aggregate(Updates(np.abs(rows), np.ones(len(rows)), study.trim))).any()
        ):
            against = np.sign(rows).sum(axis=0) + rows.mean(axis=0) / 2 < 0  # size breaks a tie
            prior[each] = np.where(against, -sizes, sizes) / sizes.sum()
    return prior


def drift(attributions: Array, prior: Array) -> float | None:
    """One site's part of the EDI: its mean JSD from the prior over its classes, in nats.

    What the top k left out counts as wholly at odds with the prior, so this never flatters.
    """
    reported = attributions.any(axis=1) & prior.any(axis=1)
    if not reported.any():
        return None
    own, shared = np.abs(attributions[reported]), np.abs(prior[reported])
    left_out = np.maximum(1 - own.sum(axis=1, keepdims=True), 0)
    own, shared = np.hstack([own, left_out]), np.hstack([shared, 0 * left_out])
    return max(0.0, float(divergences(own, shared).sum(axis=1).mean()))


def divergences(own: Array, shared: Array) -> Array:
    """Each feature's part of the JSD between two sets of attributions."""
    p, q = shares(own), shares(shared)
    return np.asarray(_entropies((p + q) / 2) - (_entropies(p) + _entropies(q)) / 2)


def shares(attributions: Array) -> Array:
    sizes = np.abs(attributions).astype(np.float64)
    return np.asarray(sizes / np.maximum(sizes.sum(axis=-1, keepdims=True), 1e-300))


def overlap(attributions: Array, prior: Array) -> float | None:
    """The share of the prior's top features (the first third) that are also at the top here."""
    found = []
    for own, shared in zip(np.abs(attributions), np.abs(prior), strict=True):
        if own.any() and (count := math.ceil(np.count_nonzero(shared) / 3)):
            here, there = (np.argpartition(-each, count - 1)[:count] for each in (own, shared))
            found.append(np.isin(there, here[own[here] > 0]).mean())
    return float(np.mean(found)) if found else None


def _entropies(chances: Array) -> Array:
    return np.asarray(-chances * np.log(np.maximum(chances, 1e-300)))
