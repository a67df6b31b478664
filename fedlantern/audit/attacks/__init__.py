"""The registry of attacks. Each module is one family."""

from collections.abc import Iterator

import numpy as np

from fedlantern.audit.attacks import (
    blend_losses,
    classes_found,
    held_out_counts,
    likelihood_ratio,
    probe_sums,
    rare_inputs,
    weight_changes,
)
from fedlantern.audit.game import Attack, AttackContext, Challenge, Evidence, Target

ATTACKS: tuple[Attack, ...] = (
    *held_out_counts.ATTACKS,
    *probe_sums.ATTACKS,
    *blend_losses.ATTACKS,
    *classes_found.ATTACKS,
    *rare_inputs.ATTACKS,
    *weight_changes.ATTACKS,
    *likelihood_ratio.ATTACKS,
)


def run_attacks(
    context: AttackContext, challenge: Challenge
) -> Iterator[tuple[str, Target, Evidence]]:
    """The name, target and evidence of each attack that applies, and then of their combination."""
    federated = []
    for attack in ATTACKS:
        applies = challenge.secret in attack.secrets and challenge.is_trial.any()
        if applies and (evidence := attack.run(context, challenge)) is not None:
            yield attack.name, attack.target, evidence
            if attack.target != "pooled":
                federated.append(evidence)
    if len(federated) > 1:
        combined = Evidence(
            np.hstack([each.features for each in federated]),
            np.sign(np.sum([each.certainty for each in federated], axis=0)),
        )
        yield "combined", "transcript", combined
        if (context.is_single_site & challenge.is_trial).any():
            yield "single-site", "transcript", combined._replace(scope=context.is_single_site)
