"""The evaluation of one model: the totals, the sites that they cover, and its groups' metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from common.formats.checkpoint import Checkpoint
from common.learning.recipe import RARE
from common.protocol import wire
from common.protocol.replies import Part
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.scores import RowCounts, ScoreHistogram
from common.protocol.statistics.vectors import Totals, from_vector
from server_app.evaluate.estimates import Metrics
from server_app.evaluate.group_counts import GroupCounts
from server_app.evaluate.questions import Questions, compute_digest, count_rows
from server_app.evaluate.results import Results
from server_app.federation.exchanges import Piggyback
from server_app.federation.summing import Summed

TOO_FEW_LABELS = "fewer subjects than the minimum count have a held-out label with budget left"
SITE_MISSING = "a site was missing from a sum"
SMALL_CLASS = "a class has fewer held-out subjects than the minimum count"
NO_SCORES = "under dp-sgd no histogram of scores leaves a site"

type GroupMetrics = dict[str, Metrics]  # by the name of a subgroup or a site


class NoTotalsError(Exception):
    """The sums of an evaluation could not be had. The message says why."""


@dataclass
class Evaluation:
    results: Results
    sites: list[str]
    groups: dict[str, GroupMetrics] = field(default_factory=dict)  # by the scope in scores.csv


def require_rows[R](row_sum: Summed[R], min_count: int) -> Totals:
    """Return the totals of an evaluation's first sum, if they are of enough subjects."""
    if RowCounts not in row_sum.totals:
        raise NoTotalsError(SITE_MISSING)
    if count_rows(row_sum.totals)[1] < min_count:
        raise NoTotalsError(TOO_FEW_LABELS)
    return row_sum.totals


def build_label_request(statistics: list[AnyStatistic], sites: frozenset[str]) -> Piggyback:
    """Return the request for an evaluation's second sum, over the `sites` of its first.

    The step is named after the question, so that sites recognise it when it is asked again.
    """
    step = compute_digest([*map(wire.encode, statistics), repr(sorted(sites)).encode()])
    return Piggyback(statistics, among=sites, allows_dropouts=False, step=step)


def merge_sums[R, S](row_sum: Summed[R], label_sum: Summed[S]) -> Totals:
    if not label_sum.totals or label_sum.sites != row_sum.sites:
        raise NoTotalsError(SITE_MISSING)
    return {**row_sum.totals, **label_sum.totals}


def build_site_statistics(
    questions: Questions, budget_fraction: float, *, by_class: bool
) -> list[AnyStatistic]:
    labels = questions.build_label_statistics(budget_fraction, {}, by_class=by_class)
    return [RowCounts(snapshot=questions.snapshot), *labels]


def estimate_site_metrics(
    replies: Mapping[str, Part], statistics: Sequence[AnyStatistic], state: Checkpoint
) -> GroupMetrics:
    """Return the accuracy and AUROC of each site that has sent its own counts."""
    by_site: GroupMetrics = {}
    for site, reply in replies.items():
        totals = {} if reply.site_vector is None else from_vector(reply.site_vector, statistics)
        if count_rows(totals)[0]:
            counts = GroupCounts(totals)
            metrics = counts.estimate_metrics(state.agreed.positive_class, state.study.min_count)
            by_site[site] = {
                name: metrics[name] for name in ("accuracy", "auroc") if name in metrics
            }
    return by_site


def update_class_balance(state: Checkpoint, questions: Questions, totals: Totals) -> None:
    """Record which classes are rare and, unless it is fixed, which of two is the positive one."""
    counts = GroupCounts(totals)
    sizes, variance = counts.outcomes.sum(axis=0), counts.sum_outcomes([0], [0]).variance
    if variance and ScoreHistogram in totals:
        # The model's mean probabilities are a prior that noise cannot reverse.
        edges = questions.score_edges
        expected = totals[ScoreHistogram].values[0] @ expit((edges[1:] + edges[:-1]) / 2)
        expected = (
            np.append(counts.row_count - expected, expected) if len(sizes) == 2 else expected[:-1]
        )
        prior_variance = (0.3 * np.minimum(expected, counts.row_count - expected) + 1) ** 2
        sizes = expected + (sizes - expected) * prior_variance / (prior_variance + variance)
    state.rare_classes = np.flatnonzero(sizes < RARE * counts.row_count).tolist()
    study, schema = state.study, state.agreed
    is_fixed = study.positive or study.evaluate or (study.aim and schema.threshold is not None)
    if len(sizes) == 2 and not is_fixed:
        rarer = schema.classes[int(sizes[1] <= sizes[0])]
        state.agreed = schema.model_copy(update={"positive": rarer})
