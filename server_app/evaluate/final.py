"""The evaluation of the model that is delivered, and the choice of its threshold."""

import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from common.formats.checkpoint import Checkpoint
from common.protocol.replies import Counted
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.snapshot import SnapshotName, SnapshotRequest
from common.protocol.statistics.vectors import Totals
from common.rules import Rule
from server_app.evaluate.evaluation import (
    Evaluation,
    GroupMetrics,
    NoTotalsError,
    build_label_request,
    build_site_statistics,
    estimate_site_metrics,
    merge_sums,
    require_rows,
    update_class_balance,
)
from server_app.evaluate.group_counts import GroupCounts
from server_app.evaluate.questions import ROUNDS_FRACTION, Questions
from server_app.evaluate.results import Results, build_curve
from server_app.federation.exchanges import Piggyback
from server_app.federation.summing import Summed

# The weights by which the parts that a study has divide the final model's budget.
BUDGET_WEIGHTS = {
    "overall": 40,
    "curves": 15,
    "subgroups": 10,
    "confusion": 6,
    "site": 6,
    "alone": 4,
    "rules": 2,
}
MIN_ROWS_FOR_SITE_AUROC = 200  # on average; with fewer, a site's budget all goes to its accuracy


class FinalEvaluator:
    """Asks its questions in exchanges of their own, so that no site can be absent from a sum."""

    def __init__(
        self, state: Checkpoint, count: Callable[[Piggyback], Summed[Counted]], *, is_noisy: bool
    ) -> None:
        self._state, self._count = state, count
        self._budget_fraction = 1 if state.study.evaluate else 1 - ROUNDS_FRACTION
        class_count, has_scores = len(state.agreed.classes), not state.study.dp_sgd
        self._questions = Questions("final", class_count, is_noisy, has_scores)

    def choose_threshold(self, metric: str, minimum: float) -> float:
        """Return the best threshold whose `metric` reaches `minimum` on the tuning rows.

        Those rows are never scored, so their labels pay for this alone.

        Raises:
            NoTotalsError: If there is none.
        """
        questions, state = replace(self._questions, snapshot="tuning"), self._state
        totals, _ = self._run_sums(
            questions,
            SnapshotRequest(name="tuning", budget_fraction=self._budget_fraction),
            lambda rows: [
                *questions.build_detail_statistics({"curves": self._budget_fraction}, rows, [])
            ],
        )
        curve = build_curve(questions, totals, 0)
        event_count = curve.event_counts.sum()
        if min(event_count, curve.row_counts.sum() - event_count) < state.study.min_count:
            raise NoTotalsError("too few held-out subjects have each label")
        points = curve.compute_operating_points(is_reversed=state.agreed.positive_class == 0)[1:]
        if (feasible := points[points[metric] >= minimum - 1e-9]).empty:
            raise NoTotalsError(f"none gives a {metric} of {minimum:g}")
        other = "specificity" if metric == "sensitivity" else "sensitivity"
        best = feasible.sort_values([other, metric], kind="stable").iloc[-1]
        return float(f"{best['threshold']:.6g}")

    def evaluate_model(self, rules: list[Rule], external_sites: Collection[str] = ()) -> Evaluation:
        """Return the model's metrics. If there are `external_sites`, the totals cover only them.

        Raises:
            NoTotalsError: If the metrics of all rows together cannot be had.
        """
        state, questions, fractions = self._state, self._questions, self._divide_budget(rules)
        request = SnapshotRequest(
            name="final",
            budget_fraction=self._budget_fraction,
            is_external_only=bool(external_sites),
        )
        totals, sites = self._run_sums(
            questions,
            request,
            lambda rows: [
                *questions.build_label_statistics(fractions["overall"], rows),
                *questions.build_detail_statistics(fractions, rows, rules),
            ],
        )
        if state.agreed.threshold is None:  # or the predictions rest on the positive class
            update_class_balance(state, questions, totals)
        results = Results(questions, totals, state.agreed, state.study.min_count, rules)
        evaluation = Evaluation(results, sorted(sites.intersection(external_sites or sites)))
        if "subgroups" in fractions:
            with suppress(NoTotalsError):
                evaluation.groups["subgroup"] = self._evaluate_subgroups(
                    fractions["subgroups"], sites
                )
        mean_rows = results.counts.row_count / len(evaluation.sites)
        by_class = not questions.is_noisy or mean_rows >= MIN_ROWS_FOR_SITE_AUROC
        scopes: list[Literal["site", "alone"]] = ["site", "alone"]
        for scope in (scope for scope in scopes if scope in fractions):
            evaluation.groups[scope] = self._evaluate_sites(scope, fractions[scope], by_class)
        return evaluation

    def _divide_budget(self, rules: list[Rule]) -> dict[str, float]:
        study, schema = self._state.study, self._state.agreed
        is_needed = {
            "subgroups": bool(schema.subgroups),
            "confusion": len(schema.classes) > 2,
            "site": not study.test,
            "alone": not (study.test or study.evaluate),
            "rules": bool(rules),
        }
        parts = (
            [p for p in BUDGET_WEIGHTS if is_needed.get(p, True)]
            if not study.dp_sgd
            else ["overall"]
        )
        total = sum(BUDGET_WEIGHTS[part] for part in parts)
        return {part: self._budget_fraction * BUDGET_WEIGHTS[part] / total for part in parts}

    def _run_sums(
        self,
        questions: Questions,
        snapshot: SnapshotRequest,
        build_label_statistics: Callable[[Totals], list[AnyStatistic]],
    ) -> tuple[Totals, frozenset[str]]:
        """Return the totals of both sums, and their sites. If one drops out, start again once."""

        def run_once() -> tuple[Totals, frozenset[str]]:
            row_sum = self._count_rows(questions, snapshot)
            statistics = build_label_statistics(require_rows(row_sum, self._state.study.min_count))
            label_sum = self._count(build_label_request(statistics, row_sum.sites))
            return merge_sums(row_sum, label_sum), row_sum.sites

        with suppress(NoTotalsError):
            return run_once()
        return run_once()

    def _count_rows(
        self,
        questions: Questions,
        snapshot: SnapshotRequest | None = None,
        among: frozenset[str] | None = None,
    ) -> Summed[Counted]:
        statistics, step = questions.build_row_statistics(), uuid.uuid4().hex
        return self._count(Piggyback(statistics, among=among, snapshot=snapshot, step=step))

    def _evaluate_subgroups(self, budget_fraction: float, sites: frozenset[str]) -> GroupMetrics:
        schema, min_count = self._state.agreed, self._state.study.min_count
        by_class = len(schema.classes) == 2
        questions = replace(self._questions, subgroups=schema.subgroups, has_scores=by_class)
        if not (row_sum := self._count_rows(questions, among=sites)).totals:
            return {}
        statistics = questions.build_label_statistics(
            budget_fraction, row_sum.totals, by_class=by_class
        )
        totals = merge_sums(row_sum, self._count(build_label_request(statistics, sites)))
        names = [f"{each.column} = {name}" for each in schema.subgroups for name in each.names]
        by_name = {name: GroupCounts(totals, index) for index, name in enumerate(names)}
        return {
            name: counts.estimate_metrics(schema.positive_class, min_count)
            for name, counts in by_name.items()
            if counts.subject_count >= min_count
        }

    def _evaluate_sites(self, name: SnapshotName, fraction: float, by_class: bool) -> GroupMetrics:
        questions = replace(self._questions, snapshot=name)
        statistics = build_site_statistics(questions, fraction, by_class=by_class)
        snapshot = SnapshotRequest(name=name, budget_fraction=fraction)
        replies = self._count(Piggyback(snapshot=snapshot, site_statistics=statistics)).replies
        return estimate_site_metrics(replies, statistics, self._state)
