"""Members and labels from the summed losses of a round's new labels: a subset-sum problem."""

import numpy as np

from common.data.labels import UNLABELLED
from common.protocol.statistics.training import BlendLosses, blends_of
from common.record import Array
from fedlantern.audit.attacks.linear_system import recover_bits
from fedlantern.audit.game import (
    TRAINING_SECRETS,
    Attack,
    AttackContext,
    Challenge,
    Evidence,
    assign_targets,
)

RELATIVE_ROUNDING_ERROR = 2e-7  # of a sum of 32-bit losses
ROUNDING_ERROR = 3e-6


def attack_blend_losses(context: AttackContext, challenge: Challenge) -> Evidence | None:
    increments = list(context.find_increments(BlendLosses))
    evidence = Evidence.create_empty(challenge)
    for current, _, new_rows in increments:
        # A site omits the labels of its first training.
        trained_sites = context.sites[context.first_steps < current.step]
        rows = new_rows[np.isin(context.sites[new_rows], trained_sites)]
        if not len(trials := rows[challenge.is_trial[rows]]):
            continue
        assert current.request.weights
        context.candidates.receive(context.load_model(current.request.weights))
        losses, total = _compute_losses(context, challenge, rows), current.totals[BlendLosses]
        rounding = ROUNDING_ERROR + RELATIVE_ROUNDING_ERROR * np.abs(total.values).max()
        evidence.features[trials, 0], evidence.certainty[trials] = recover_bits(
            np.array([losses[row][1] - losses[row][0] for row in trials.tolist()]),
            total.values[:-1] - sum(each[0] for each in losses.values()),
            total.noise + rounding,
        )
    return evidence if increments else None


def _compute_losses(context: AttackContext, challenge: Challenge, rows: Array) -> dict[int, Array]:
    """For each of `rows`, its contribution [hypotheses, blends] to the statistic."""
    candidates, blends = context.candidates, blends_of(context.candidates.schema)
    losses = {int(row): np.zeros((2, len(blends))) for row in rows}
    for bit, targets in enumerate(challenge.hypotheses.T):
        assign_targets(candidates, targets)
        for row in rows[(targets[rows] != UNLABELLED) & (challenge.is_trial[rows] | (not bit))]:
            losses[row][bit] = BlendLosses.sum_losses(candidates, np.array([row]))
    return losses


ATTACKS = (
    Attack("blend-losses", "transcript", TRAINING_SECRETS, attack_blend_losses, (BlendLosses,)),
)
