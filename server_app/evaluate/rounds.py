"""The evaluation of each round's model, whose two sums are batched with training exchanges."""

from common.formats.checkpoint import Checkpoint
from common.protocol.replies import Part, Update
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.snapshot import SnapshotRequest
from common.rules import Rule
from server_app.evaluate.evaluation import (
    Evaluation,
    NoTotalsError,
    build_label_request,
    build_site_statistics,
    estimate_site_metrics,
    merge_sums,
    require_rows,
    update_class_balance,
)
from server_app.evaluate.questions import ROUNDS_FRACTION, Questions
from server_app.evaluate.results import Results
from server_app.federation.exchanges import Piggyback
from server_app.federation.summing import Summed


class RoundEvaluator:
    """Noisy counts have budget for the main metrics only. Exact ones also cover curves and sites.

    Attributes:
        pending: The second sum, until its totals are passed to `receive_sum`.
        outcome: The last model's evaluation, or why it has none.
    """

    _row_sum: Summed[Update]

    def __init__(self, state: Checkpoint, *, is_noisy: bool) -> None:
        self._state, self._budget_fraction = state, ROUNDS_FRACTION / state.study.rounds
        class_count, has_scores = len(state.agreed.classes), not state.study.dp_sgd
        self._questions = Questions("round", class_count, is_noisy, has_scores)
        self._site_statistics: list[AnyStatistic] = (
            [] if is_noisy else build_site_statistics(self._questions, 1, by_class=True)
        )
        self._rules: list[Rule] = []
        self.pending = Piggyback()
        self.outcome: Evaluation | str = ""

    def build_first_request(self) -> Piggyback:
        return Piggyback(
            self._questions.build_row_statistics(),
            snapshot=SnapshotRequest(name="round", budget_fraction=self._budget_fraction),
            site_statistics=self._site_statistics,
        )

    def begin_evaluation(self, row_sum: Summed[Update], rules: list[Rule]) -> None:
        questions, self._row_sum, self._rules, self.outcome = self._questions, row_sum, rules, ""
        if not self._state.trained:
            return
        try:
            rows = require_rows(row_sum, self._state.study.min_count)
        except NoTotalsError as error:
            self.outcome = str(error)
            return
        statistics = questions.build_label_statistics(self._budget_fraction, rows)
        details = {} if questions.is_noisy else {"curves": 1.0, "rules": 1.0}
        statistics += questions.build_detail_statistics(details, rows, rules)
        self.pending = build_label_request(statistics, row_sum.sites)

    def receive_sum[R: Part](self, label_sum: Summed[R]) -> None:
        if not self.pending:
            return
        state, questions, self.pending = self._state, self._questions, Piggyback()
        try:
            totals = merge_sums(self._row_sum, label_sum)
        except NoTotalsError as error:
            self.outcome = str(error)
            return
        update_class_balance(state, questions, totals)
        results = Results(questions, totals, state.agreed, state.study.min_count, self._rules)
        by_site = estimate_site_metrics(self._row_sum.replies, self._site_statistics, state)
        self.outcome = Evaluation(results, sorted(label_sum.sites), {"site": by_site})
