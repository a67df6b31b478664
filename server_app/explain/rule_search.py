"""The steps of the beam search for rules that one review takes."""

from collections.abc import Callable

import numpy as np

from common.formats.checkpoint import Checkpoint
from common.protocol.replies import Update
from common.protocol.statistics.rules import RuleAgreement
from common.protocol.statistics.vectors import Totals
from common.rules.logic import Logic
from server_app.explain import rules
from server_app.federation.summing import Summed

EXTRA_STEPS = 2  # for a model that may be the last


def search_rules(
    state: Checkpoint,
    review: Summed[Update],
    logic: Logic,
    count_agreement: Callable[[RuleAgreement], Totals] | None,
) -> rules.RuleCounts:
    """Take one step, and with `count_agreement` a few more, and return the last counts.

    Each step replaces `state.rules` with the candidates that are to be counted next.
    """
    drafts = [rule for r in review.replies.values() if r.findings for rule in r.findings.drafts]

    def take_step(totals: Totals) -> rules.RuleCounts:
        if state.rules and RuleAgreement not in totals:
            return {}
        agreement = totals[RuleAgreement].values if state.rules else np.empty(0)
        counts = rules.counts_of(state.rules, agreement)
        state.rules = rules.candidates(counts, drafts, logic)
        return counts

    counts = take_step(review.totals)
    for _ in range(EXTRA_STEPS):
        if count_agreement and not counts.keys() >= set(state.rules):
            counts = take_step(count_agreement(RuleAgreement(rules=state.rules))) or counts
    return counts
