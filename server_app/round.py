"""The coordinator's half of a round.

"Line" is of Fed-MADS's Algorithm 1, and "step" is of xFedAlign.
"""

from collections.abc import Mapping

from common.formats.checkpoint import Checkpoint
from common.protocol.replies import Part
from common.protocol.requests import Ask
from common.protocol.statistics import AnyStatistic
from server_app.aggregation.averaging import aggregate
from server_app.aggregation.blending import release_reserve, sums_for_members
from server_app.evaluate.reviewer import Reviewer
from server_app.explain.findings import merge_explanations
from server_app.explain.pooling import pool_surrogate
from server_app.federation.exchanges import Exchanges, Piggyback
from server_app.federation.summing import Summed
from server_app.output.run_folder import RunFolder
from server_app.query.allocation import Allocation
from server_app.query.pacing import await_labels, await_room


def play_round(
    state: Checkpoint,
    sites: Exchanges,
    allocation: Allocation,
    reviewer: Reviewer,
    folder: RunFolder,
) -> None:
    def exchange(asks: Mapping[str, Ask], survey: list[AnyStatistic]) -> None:
        # Lines 2-14, step 1: broadcast the model and the prior, and let each site play its half.
        members = sums_for_members(state, sites.recipe, sites.labels(asks if single else {}))
        piggyback = (
            Piggyback(survey + members)
            | reviewer.first_sums
            | reviewer.piggyback
            | allocation.piggyback
        )
        summed = sites.train(asks, reviewer.requests(sites.rows, thorough=False), piggyback)
        take_counts(summed, allocation, reviewer)
        if reviewer.is_due:
            # Step 5: merge the sites' artifacts into the next prior.
            reviewer.begin(summed, merge_explanations(state, summed.replies, folder))
        sites.note({site: update.status for site, update in summed.replies.items()})
        # Line 15: aggregate the local models into the next global one.
        aggregate(state, summed, sites.recipe)
        folder.journal.take_average(state.averaged, summed.replies)
        reviewer.record()

    if reviewer.is_due:
        pool_surrogate(state, sites.total, thorough=False)

    release_reserve(state)

    # Share the round's query budget between the sites.
    study, single = state.study, state.study.exchanges == 1
    await_room(sites.statuses(), sites.poll, folder.notify)
    before = sites.statuses()
    exchange(allocation.asks(before), allocation.survey(left=0, of=1) * single)

    # Line 11: wait for the labels. People may take days, so the last round is written down first.
    if any(status.waiting for status in sites.statuses().values()):
        finish_counts(sites, allocation, reviewer)
        reviewer.record()
    waited = await_labels(
        study, before, sites.statuses(), sites.poll, folder.notify, state.withdrawn
    )
    allocation.paced |= waited

    # Lines 12-15 again. Labels that came late are trained on in their own round.
    exchanges = max(study.exchanges - 1, waited)
    for left in reversed(range(exchanges)):
        exchange({}, allocation.survey(left, of=exchanges))
    finish_counts(sites, allocation, reviewer)
    reviewer.record()


def finish_counts(sites: Exchanges, allocation: Allocation, reviewer: Reviewer) -> None:
    """Asks what found no exchange to ride on."""
    while piggyback := reviewer.piggyback | allocation.piggyback:
        take_counts(sites.count(piggyback), allocation, reviewer)


def take_counts[R: Part](summed: Summed[R], allocation: Allocation, reviewer: Reviewer) -> None:
    reviewer.take(summed)
    allocation.take(summed)
