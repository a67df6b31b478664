"""The review of each round's model.

Sites review it as the next round begins, and the second sum for its metrics is batched with that
round's next exchange, so that a review costs no exchange of its own.
"""

from collections.abc import Callable, Collection, Mapping

from common.formats.checkpoint import Checkpoint
from common.formats.run_folder import Figures
from common.protocol.replies import Part, Update
from common.protocol.requests import Review
from common.protocol.statistics.rules import RuleAgreement
from common.protocol.statistics.vectors import Totals
from common.rules.logic import Logic
from server_app.evaluate.assessment import Assessment
from server_app.evaluate.evaluation import Evaluation, NoTotalsError
from server_app.evaluate.files import write_evidence
from server_app.evaluate.final import FinalEvaluator
from server_app.evaluate.rounds import RoundEvaluator
from server_app.explain.reviews import reviews
from server_app.explain.rule_search import search_rules
from server_app.federation.exchanges import Piggyback
from server_app.federation.summing import Summed
from server_app.output.run_folder import RunFolder


class Reviewer:
    def __init__(self, state: Checkpoint, folder: RunFolder, *, is_noisy: bool) -> None:
        self._state, self._folder = state, folder
        self.is_due, self._logic = state.round > 0, Logic(state.agreed)
        self.evaluator = RoundEvaluator(state, is_noisy=is_noisy)
        self.assessment: Assessment | None = None

    def requests(self, rows: Mapping[str, int], *, thorough: bool) -> Mapping[str, Review]:
        """Each site's, if a review is due."""
        return (
            reviews(self._state, rows, thorough=thorough)
            if self.is_due and self._state.trained
            else {}
        )

    @property
    def first_sums(self) -> Piggyback:
        """Those that go with the requests."""
        state = self._state
        if not (self.is_due and state.trained):
            return Piggyback()
        has_rules = state.rules and not state.study.dp_sgd
        rules = Piggyback([RuleAgreement(rules=state.rules)] if has_rules else [])
        return rules | self.evaluator.build_first_request()

    @property
    def piggyback(self) -> Piggyback:
        """What the metrics of the last review still need."""
        return self.evaluator.pending

    def begin(
        self,
        review: Summed[Update],
        by_site: Mapping[str, Figures],
        try_rules: Callable[[RuleAgreement], Totals] | None = None,
    ) -> None:
        state, self.is_due = self._state, False
        rule_counts = search_rules(state, review, self._logic, try_rules)
        self.assessment = Assessment(state, review.replies, by_site, rule_counts, self._folder)
        self.evaluator.begin_evaluation(review, self.assessment.rules)

    def take[R: Part](self, summed: Summed[R]) -> None:
        self.evaluator.receive_sum(summed)

    def record(self) -> None:
        """Writes the review down, once its metrics need no more sums."""
        if self.assessment and not self.piggyback:
            if self.assessment.round != self._state.scored:
                self.assessment.record(self.evaluator.outcome)
            self.assessment = None

    def record_final(
        self, evaluator: FinalEvaluator, external_sites: Collection[str] = ()
    ) -> Evaluation | str:
        """Evaluate the reviewed model as the one to deliver, and write down its evidence.

        Returns:
            The evaluation, or why there is none. Earlier evidence on the same model then stays.
        """
        assert self.assessment
        state, folder = self._state, self._folder
        outcome: Evaluation | str = ""
        try:
            if state.trained:
                outcome = evaluator.evaluate_model(self.assessment.rules, external_sites)
        except NoTotalsError as error:
            outcome = str(error)
        if isinstance(outcome, str) and state.scored == state.round:
            return outcome
        folder.remove_rounds_after(state.round - 1)
        self.assessment.record(outcome)
        if isinstance(outcome, str):
            write_evidence(folder.path, None, state.agreed)
            return outcome
        write_evidence(folder.path, outcome, state.agreed)
        expected = set(external_sites or state.statuses).difference(state.withdrawn)
        if missing := ", ".join(sorted(expected.difference(outcome.sites))):
            advice = "" if state.study.evaluate else " Once it is back, --resume counts it."
            folder.notify(f"The metrics leave out {missing}, which was absent.{advice}")
        if outcome.results.is_noisy:  # an exact evaluation can be repeated at no cost
            state.scored, state.scored_sites = state.round, outcome.sites
        folder.save_evaluation(state)
        return outcome
