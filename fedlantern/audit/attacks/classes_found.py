"""Members and labels from the counts of labels in each class."""

import numpy as np

from common.protocol.statistics.training import ClassesFound
from common.protocol.statistics.vectors import Amount
from common.record import Array
from fedlantern.audit.game import TRAINING_SECRETS, Attack, AttackContext, Challenge, Evidence

SAMPLE_COUNT = 4_096
MIN_NOISE = 0.3  # so that the nearest samples count, if none fits exactly


def attack_classes_found(context: AttackContext, challenge: Challenge) -> Evidence | None:
    """Each bit's posterior mean, from random assignments weighted by how well they fit."""
    observations = [each for each in context.observations if ClassesFound in each.totals]
    latest: dict[frozenset[str], tuple[Amount, Array]] = {}
    evidence, generator = Evidence.create_empty(challenge), np.random.default_rng(0)
    hypotheses = challenge.hypotheses.T[..., None] == np.arange(context.class_count)
    first, second = hypotheses.astype(np.float32)
    for observation in observations:
        is_included = context.query_steps <= observation.step
        is_included &= np.isin(context.sites, list(observation.sites))
        total = observation.totals[ClassesFound]
        previous, was_included = latest.get(observation.sites, (Amount(np.zeros(1)), np.zeros(1)))
        latest[observation.sites] = total, is_included
        is_new = is_included > was_included
        trials = np.flatnonzero(is_new & challenge.is_trial)
        bits = generator.integers(2, size=(SAMPLE_COUNT, len(trials))).astype(np.float32)
        predicted = first[is_new].sum(axis=0) + bits @ (second - first)[trials]
        variance = max(total.variance - previous.variance, MIN_NOISE**2)
        errors = np.square(total.values - previous.values - predicted).sum(axis=1) / variance / 2
        weights = np.exp(errors.min() - errors)
        evidence.features[trials, 0] += weights @ bits / weights.sum() - bits.mean(axis=0)
    return evidence if observations else None


ATTACKS = (
    Attack("classes-found", "transcript", TRAINING_SECRETS, attack_classes_found, (ClassesFound,)),
)
