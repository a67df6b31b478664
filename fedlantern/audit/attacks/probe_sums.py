"""Members and labels from the difference of consecutive sums for the probe."""

import numpy as np

from common.data.labels import UNLABELLED
from common.learning.residual_probe import (
    clip_rows,
    get_probe_features,
    get_reference_probabilities,
)
from common.protocol.statistics.probe import ProbeSums
from fedlantern.audit.attacks.linear_system import recover_bits
from fedlantern.audit.game import TRAINING_SECRETS, Attack, AttackContext, Challenge, Evidence

ROUNDING_ERROR = 1e-4


def attack_probe_sums(context: AttackContext, challenge: Challenge) -> Evidence | None:
    increments = list(context.find_increments(ProbeSums))
    evidence, classes = Evidence.create_empty(challenge), np.arange(context.class_count)
    for current, previous, new_rows in increments:
        is_trial = challenge.is_trial[new_rows]
        if not is_trial.any():
            continue
        assert current.request.weights
        context.candidates.receive(context.load_model(current.request.weights))
        features = get_probe_features(context.candidates.vectors(new_rows))
        logits = context.candidates.probe_logits(new_rows)
        probabilities = get_reference_probabilities(logits).astype(np.float16).astype(float)
        first, second = (
            clip_rows((targets[:, None] == classes) - probabilities, 1)
            * (targets[:, None] != UNLABELLED)
            for targets in challenge.hypotheses[new_rows].T
        )
        residual, variance = current.totals[ProbeSums]
        if previous:  # whose noise is in the current total too
            previous_sums, previous_variance = previous.totals[ProbeSums]
            residual, variance = residual - previous_sums, max(variance - previous_variance, 0)
        effects = np.einsum("rc,rw->rcw", (second - first)[is_trial], features[is_trial])
        trials = new_rows[is_trial]
        evidence.features[trials, 0], evidence.certainty[trials] = recover_bits(
            effects.reshape(len(trials), -1),
            (residual - first.T @ features).ravel(),
            np.sqrt(variance) + ROUNDING_ERROR,
        )
    return evidence if increments else None


ATTACKS = (Attack("probe-sums", "transcript", TRAINING_SECRETS, attack_probe_sums, (ProbeSums,)),)
