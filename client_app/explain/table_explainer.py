"""Steps 3 and 4 of xFedAlign, for a table."""

import numpy as np

from client_app.data.rows import Rows
from client_app.explain.additive import Additive, fit_additive
from client_app.explain.faithfulness import Perturbation
from client_app.explain.own_relation import own_relation
from common.data.people import FOR_OWN_FIGURE
from common.learning.tensors import sample
from common.models import top_k
from common.protocol.artifact import compress
from common.protocol.curves import as_curves
from common.protocol.replies import Artifact, Explanation, Faithfulness
from common.protocol.requests import Review
from common.record import Array
from common.study import Study

ROWS, ROWS_AT_THE_END = 256, 1_024  # The surrogate gets twice as many copies.
ROWS_TRIED, MOST_LABELS = 64, 2_000
CELLS_AT_ONCE = 2**20


def is_final_review(review: Review) -> bool:
    """Return whether the run may end with the explanation that `review` requests."""
    return review.thorough or not review.alignment


class TableExplainer:
    def __init__(self, training: Rows, held_out: Rows, review: Review, study: Study) -> None:
        self._training, self._held_out, self._review = training, held_out, review
        self._study, self._levels = study, training.levels
        count = ROWS_AT_THE_END if is_final_review(review) else ROWS
        # The same draws at every site and in every round, so that they cause no drift.
        random = np.random.default_rng(study.seed)
        own = training.dense(training.everything[:count])  # The order of keys is a random one.
        self._surrogate = fit_additive(
            training.model, own, 2 * count, training.schema, self._levels, random
        )
        self._places = self._levels.places(own[: max(CELLS_AT_ONCE // self._cells_a_row, 32)])
        self._redrawn = self._levels.places(self._levels.drawn(len(self._places), random))
        self._compared = held_out.everything[: len(self._places)]
        if not held_out.are_enough(self._compared, study.min_count):
            self._compared = self._compared[:0]

    def explain(self) -> Explanation:
        """The aligned surrogate's artifacts. If thorough, with the unaligned one's, and tests."""
        review, surrogate = self._review, self._surrogate
        if review.prior is not None and review.alignment:
            rows = self._places, self._redrawn, self._levels
            surrogate = surrogate.aligned(review.prior, review.alignment, *rows)
        curves = as_curves(surrogate.effects, self._levels, is_final=is_final_review(review))
        more: dict[str, object] = {"curves": curves}
        if review.thorough:
            more["unaligned"], more["own_relation"] = self.unaligned(), self._own_relation()
            more["faithfulness"] = self._faithfulness(surrogate)
        return self._describe(surrogate).model_copy(update=more)

    def unaligned(self) -> Explanation:
        return self._describe(self._surrogate)

    @property
    def _cells_a_row(self) -> int:
        return len(self._levels.columns) * len(self._surrogate.bias)

    def _describe(self, surrogate: Additive) -> Explanation:
        shares = surrogate.shares(self._places, self._redrawn, self._levels)
        artifact, agreement = self._artifact(shares * surrogate.effects.trends(self._levels)), None
        if len(self._compared):
            places = self._levels.places(self._held_out.dense(self._compared))
            predicted = self._held_out.logits[self._compared].argmax(1).cpu().numpy()
            agreement = float(
                (surrogate.logits(places, self._levels).argmax(1) == predicted).mean()
            )
        return Explanation(artifact=artifact, agreement=agreement)

    def _artifact(self, attributions: Array) -> Artifact:
        rows, reported = self._training, np.ones((len(attributions), 1), bool)
        if len(attributions) > 2:
            reported = rows.classes_seen(rows.everything[:ROWS], self._study.min_count)[:, None]
        return compress(attributions * reported, top_k(self._study, rows.schema))

    def _own_relation(self) -> Artifact | None:
        rows = self._training
        if not rows.are_enough(rows.labelled, FOR_OWN_FIGURE * self._study.min_count):
            return None
        count = min(MOST_LABELS, 4 * CELLS_AT_ONCE // self._cells_a_row + 1)
        labelled = sample(rows.labelled, count)
        places, labels = (
            self._levels.places(rows.dense(labelled)),
            rows.targets[labelled.cpu().numpy()],
        )
        return self._artifact(own_relation(self._surrogate.effects, places, labels, self._levels))

    def _faithfulness(self, surrogate: Additive) -> Faithfulness | None:
        rows, tried, levels = self._held_out, self._compared[:ROWS_TRIED], self._levels
        if not len(tried):
            return None
        perturbation = Perturbation(rows.model, rows.encoded, tried, rows.schema)
        blank = rows.schema.blank(rows.schema.column_inputs)[None]
        own, start = (
            surrogate.effects.by_column(levels.places(each), levels)
            for each in (rows.dense(tried), blank)
        )
        start *= [bool(each.knots) for each in levels.columns]  # Categories' mean effect is none.
        contributions = (own - start)[perturbation.predicted.cpu().numpy(), range(len(tried))]
        areas = perturbation.areas(rows.tensor(contributions)) + perturbation.areas(None)
        return Faithfulness(**dict(zip(Faithfulness.model_fields, areas, strict=True)))
