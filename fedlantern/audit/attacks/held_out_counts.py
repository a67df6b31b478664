"""Held-out labels from the counts behind the metrics, all of which are linear in the labels.

The attacker finds that linear map by computing each statistic on its own copy of the rows, with one
label changed at a time, so the attack needs no knowledge of any statistic's layout.
"""

from collections.abc import Iterator

import numpy as np

from client_app.data.rows import Rows
from common.protocol.statistics.held_out import LabelStatistic
from common.protocol.statistics.snapshot import Snapshot
from common.record import Array
from fedlantern.audit.attacks.linear_system import recover_bits
from fedlantern.audit.game import Attack, AttackContext, Challenge, Evidence, Secret

ROUNDING_ERROR = 1e-4


def attack_held_out_counts(context: AttackContext, challenge: Challenge) -> Evidence | None:
    equations = list(_build_equations(context, challenge))
    if not equations:
        return None
    effects, residual, noise = (np.hstack(each) for each in zip(*equations, strict=True))
    # A repeated question gets the same noise, and so is no new measurement.
    distinct = np.unique(np.vstack([effects, residual, noise]), axis=1)
    evidence, is_trial = Evidence.create_empty(challenge), challenge.is_trial
    evidence.features[is_trial, 0], evidence.certainty[is_trial] = recover_bits(
        distinct[:-2], distinct[-2], distinct[-1]
    )
    return evidence


def _build_equations(
    context: AttackContext, challenge: Challenge
) -> Iterator[tuple[Array, Array, Array]]:
    """For each total: the trials' effects on it, its residual, and its noise."""
    sites = np.repeat([*context.held_out], [len(rows.data) for rows in context.held_out.values()])
    trials = np.flatnonzero(challenge.is_trial)
    keys = np.concatenate([rows.data.keys for rows in context.held_out.values()])
    for observation in context.observations:
        for statistic in observation.statistics:
            total = observation.totals.get(type(statistic))
            if not isinstance(statistic, LabelStatistic) or total is None:
                continue
            effects, residual = np.zeros((len(trials), total.values.size)), total.values.ravel()
            for site in observation.sites:
                rows, is_at_site = context.held_out[site], sites == site
                snapshot = observation.snapshots[site, statistic.snapshot]
                first, second = challenge.hypotheses[is_at_site][
                    rows.data.positions(snapshot.keys)
                ].T
                baseline = _compute_sums(statistic, snapshot, first, rows)
                residual = residual - baseline
                for index in np.flatnonzero(is_at_site[trials]):
                    labels = np.where(snapshot.keys == keys[trials[index]], second, first)
                    effects[index] = _compute_sums(statistic, snapshot, labels, rows) - baseline
            is_used = effects.any(axis=0)
            noise = np.full(is_used.sum(), total.noise + ROUNDING_ERROR)
            yield effects[:, is_used], residual[is_used], noise


def _compute_sums(
    statistic: LabelStatistic, snapshot: Snapshot, labels: Array, rows: Rows
) -> Array:
    sums = statistic.compute_sums(snapshot.model_copy(update={"labels": labels}), rows)
    return sums.astype(float).ravel()


ATTACKS = (
    Attack(
        "held-out-counts",
        "transcript",
        (Secret.HELD_OUT_LABEL,),
        attack_held_out_counts,
        (LabelStatistic,),
    ),
)
