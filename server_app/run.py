"""A run from end to end: open it, play rounds until there is a reason to stop, and close it."""

import time
from collections.abc import Callable

from common.errors import RunFailedError
from common.formats.checkpoint import Checkpoint
from common.protocol.replies import Status
from common.protocol.requests import Deliver
from common.strategies import strategy_for
from common.study import Study
from server_app.evaluate.evaluation import Evaluation, NoTotalsError
from server_app.evaluate.final import FinalEvaluator
from server_app.evaluate.reviewer import Reviewer
from server_app.explain.findings import merge_explanations
from server_app.explain.pooling import pool_surrogate
from server_app.explain.reviews import unaligned_reviews
from server_app.federation.exchanges import Exchanges, Piggyback
from server_app.federation.membership import Federation
from server_app.federation.summing import SummationWrapper
from server_app.opening import open_study
from server_app.output.run_folder import RunFolder
from server_app.query.allocation import Allocation
from server_app.round import finish_counts, play_round

ROWS_FOR_A_TARGET = 30


def run_study(
    study: Study,
    federation: Federation,
    folder: RunFolder,
    saved: Checkpoint | None,
    wrap_summation: SummationWrapper | None = None,
) -> None:
    strategy = strategy_for(study)
    state, summation = open_study(study, strategy, federation, folder, saved, wrap_summation)
    folder.begin(state)
    sites, allocation = Exchanges(state, federation, summation, folder), Allocation(state, strategy)
    is_noisy = state.study.protects_labels(simulated=federation.simulated)
    reviewer = Reviewer(state, folder, is_noisy=is_noisy)

    def review_now() -> Evaluation | str:
        if reviewer.is_due:
            study, schema = state.study, state.agreed
            if state.trained and schema.has_only_columns and study.explain and not study.epsilon:
                fresh = sites.review(unaligned_reviews(state), Piggyback())
                merge_explanations(state, fresh.replies, folder)
            pool_surrogate(state, sites.total, thorough=True)
            summed = sites.review(reviewer.requests(sites.rows, thorough=True), reviewer.first_sums)
            by_site = merge_explanations(state, summed.replies, folder)
            reviewer.begin(summed, by_site, lambda rules: sites.count(Piggyback([rules])).totals)
            sites.note({site: update.status for site, update in summed.replies.items()})
            finish_counts(sites, allocation, reviewer)
        return reviewer.evaluator.outcome

    try:
        while not (reason := _reason_to_stop(state, review_now)):
            started, received = time.monotonic(), folder.journal.bytes_received
            play_round(state, sites, allocation, reviewer, folder)
            state.seconds = time.monotonic() - started
            state.bytes_up = folder.journal.bytes_received - received
            state.round += 1
            folder.save(state)
            sites.saved_step, reviewer.is_due = state.step, True
        review_now()
        evaluator = FinalEvaluator(state, sites.count, is_noisy=is_noisy)
        if state.scored != state.round:
            _set_threshold(state, evaluator, folder)
        if state.scored != state.round or sites.statuses().keys() - {*state.scored_sites}:
            reviewer.record_final(evaluator)
        _deliver(state, federation, folder)
    except RunFailedError as error:
        kept = ", and kept the last good model" * state.trained
        folder.notify(f"Stopped{kept}. {error}", quietly=True)
        raise
    folder.journal.status.reason = reason
    folder.notify(f"Finished after round {state.round}: {reason}.")


def _reason_to_stop(state: Checkpoint, review_now: Callable[[], Evaluation | str]) -> str | None:
    study = state.study
    # The review comes before labels are spent on another round.
    if (
        study.target
        and state.round
        and _reaches_target(review_now(), study.target_score, study.target)
    ):
        return f"it reached its target {study.target_score} of {study.target:g}"
    if study.max_labels and state.labels_spent >= study.max_labels and state.round:
        return f"it reached its budget of {study.max_labels:,} labels"
    return "it had all of its rounds" if state.round >= study.rounds else None


def _reaches_target(outcome: Evaluation | str, metric: str, target: float) -> bool:
    if isinstance(outcome, str) or outcome.results.counts.row_count < ROWS_FOR_A_TARGET:
        return False
    row = outcome.results.build_row()
    # Noise alone should not end a run, so a noisy value counts a standard error lower.
    values = [row.get(metric), row.get(f"{metric}_low" if outcome.results.is_noisy else metric)]
    return sum(value for value in values if isinstance(value, float)) / 2 >= target


def _set_threshold(state: Checkpoint, evaluator: FinalEvaluator, folder: RunFolder) -> None:
    if not (state.study.aim and state.trained):
        return
    try:
        threshold = evaluator.choose_threshold(*state.study.aim)
    except NoTotalsError as error:
        has_earlier = state.agreed.threshold is not None
        fallback = (
            "the earlier model's is kept" if has_earlier else "the likeliest class is predicted"
        )
        folder.notify(f"No threshold was chosen, so {fallback}: {error}.")
    else:
        state.agreed = state.agreed.model_copy(update={"threshold": threshold})


def _deliver(state: Checkpoint, federation: Federation, folder: RunFolder) -> None:
    if not state.trained:
        who = "fewer than two sites" if state.study.secure_aggregation else "no site"
        raise RunFailedError(
            f"No model was trained: {who} had the {state.study.min_count} labels that a site "
            "needs before it sends weights. Raise `initial`, `budget` or `rounds`."
        )
    folder.publish(state)
    delivery = Deliver(
        run=state.run,
        weights=state.weights,
        agreed=state.agreed,
        prior=state.prior,
        effects=state.effects,
        prior_round=state.prior_round,
    )
    reached = federation.gather(lambda site: delivery, Status)
    folder.gather_held_out()
    if missed := ", ".join(sorted(state.statuses.keys() - reached.keys() - {*state.withdrawn})):
        folder.notify(f"The final model did not reach {missed}. --resume sends it again.")
