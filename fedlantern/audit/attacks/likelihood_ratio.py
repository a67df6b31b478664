"""The likelihood-ratio attack on a finished model (Carlini et al. 2022).

Shadow models are trained on the same rows with the secrets drawn anew. They show what each row's
output looks like under each of its hypotheses.
"""

from collections.abc import Callable

import numpy as np

from common.record import Array
from fedlantern.audit.game import (
    TRAINING_SECRETS,
    Attack,
    AttackContext,
    Challenge,
    Evidence,
    assign_targets,
    convert_to_log_odds,
)

SHADOW_PAIR_COUNT = 6


def attack_delivered_model(context: AttackContext, challenge: Challenge) -> Evidence:
    rows = np.arange(len(challenge.hypotheses))
    model = context.load_model(context.final_weights)

    def train_shadow_model(targets: Array) -> Array:
        context.candidates.receive(model)
        assign_targets(context.candidates, targets)
        return context.compute_log_odds(context.shadow_trainer.study_alone(), rows)

    return _compare_with_shadows(
        challenge, context.compute_log_odds(model, rows), train_shadow_model
    )


def attack_pooled_model(context: AttackContext, challenge: Challenge) -> Evidence:
    return _compare_with_shadows(
        challenge,
        convert_to_log_odds(context.pooled_probabilities)[None],
        lambda targets: convert_to_log_odds(context.fit_pooled_model(targets))[None],
    )


def _compare_with_shadows(
    challenge: Challenge, log_odds: Array, train_shadow_model: Callable[[Array], Array]
) -> Evidence:
    """`log_odds`, and what `train_shadow_model` returns, are [model members, rows, classes]."""
    generator, outputs = np.random.default_rng(0), []
    for _ in range(SHADOW_PAIR_COUNT):
        # Complementary pairs give each row as many models under each hypothesis.
        bits = generator.random(len(challenge.hypotheses)) < 0.5
        pair = [train_shadow_model(challenge.select_targets(each)) for each in (bits, ~bits)]
        contrasts = challenge.contrast_hypotheses(np.array(pair))
        outputs.append(np.where(bits, contrasts[::-1], contrasts))
    first_means, second_means = np.mean(outputs, axis=0)
    variances = np.var(outputs, axis=0).mean(axis=0)
    # A row's own variance is noisy with so few models, so it is shrunk towards the mean.
    variances += variances[:, challenge.is_trial].mean(axis=1, keepdims=True) / 2 + 1e-12
    observed = challenge.contrast_hypotheses(log_odds)
    offsets = observed - (first_means + second_means) / 2
    log_ratios = offsets * (second_means - first_means) / variances
    features = np.vstack([log_ratios, offsets / np.sqrt(variances), observed, first_means]).T
    return Evidence.create_empty(challenge)._replace(features=features)


ATTACKS = (
    Attack("likelihood-ratio", "model", TRAINING_SECRETS, attack_delivered_model),
    Attack("likelihood-ratio", "pooled", TRAINING_SECRETS, attack_pooled_model),
)
