"""What a query strategy is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from common.errors import SiteError
from common.learning.classifier import Classifier
from common.learning.inference import LogitCache
from common.learning.tensors import chunks, joined, take
from common.protocol.requests import Ask
from common.record import Array

Reason = Literal["doubt", "disagreement", "unusual", "variety", "typical", "random", "audit"]
REASONS: tuple[Reason, ...] = get_args(Reason)
Picks = dict[int, Reason]


@dataclass(frozen=True)
class Pool:
    inputs: Tensor  # all of the site's training rows; the two fields below index them
    candidates: Tensor  # never asked about
    labelled: Tensor
    labels: Tensor  # of `labelled`
    global_model: Classifier
    logits: LogitCache  # that model's, by row
    train_local: Callable[[], Classifier]  # the global model, trained on this site's labels
    train_alone: Callable[[], Classifier]  # a model that has seen only this site's labels
    ask: Ask
    round: int
    beta: float

    @torch.no_grad()
    def scores(self, score: Callable[[Tensor], Tensor], rows: Tensor | None = None) -> Tensor:
        """`score` of each of `rows` (all candidates by default), in linear time and memory."""
        inputs, rows = self.inputs, self.candidates if rows is None else rows
        pieces = chunks(inputs, rows)
        ready = (
            inputs.dtype == torch.float
            and not inputs.is_sparse_csr
            and inputs.device == rows.device
        )
        if ready and len(rows) > 0.9 * len(inputs):  # scoring a few more is cheaper than copying
            return joined(map(score, inputs.split(len(pieces[0]))), len(inputs))[rows]
        return joined((score(take(inputs, piece)) for piece in pieces), len(rows))

    def best(self, score: Callable[[Tensor], Tensor], budget: int, reason: Reason) -> Picks:
        """The `budget` candidates of highest `score`, which maps a batch to a number a row.

        Ties go to the earlier row, so that no other row has a say in them.
        """
        scores = self.scores(score)
        if scores.dim() != 1 or scores.isnan().all():
            raise SiteError("bad-strategy", "The strategy's score must be one number for each row.")
        scores = scores.nan_to_num()
        leading = (scores >= scores.topk(budget).values[-1]).nonzero()[:, 0]
        order = scores[leading].argsort(descending=True, stable=True)
        return picks(self.candidates[leading[order[:budget]]], reason)


@dataclass(frozen=True)
class Strategy:
    """A way to choose rows for labelling. It can decorate a `choose` function."""

    # The site's half: exactly `budget` candidates, where 0 < budget <= len(pool.candidates).
    choose: Callable[[Pool, int], Picks]
    # The coordinator's half. From the federation's histogram of margins and the round's labels, to
    # the share of each bin by which sites claim those labels. Without it, sites get equal shares.
    shortlist: Callable[[Array, int], Array] | None = None
    seeks_classes: bool = False  # whether `Pool.ask` is to say how many classes have been found
    uses_beta: bool = False
    ranks_rows_alone: bool = False  # by the global model and nothing else, as dp-sgd needs

    def checked_choice(self, pool: Pool, budget: int) -> Picks:
        chosen = self.choose(pool, budget)
        if not (
            isinstance(chosen, dict)
            and len(chosen) == budget
            and torch.isin(pool.candidates.new_tensor(list(chosen)), pool.candidates).all()
        ):
            raise SiteError(
                "bad-strategy",
                f"The strategy must return {budget} different rows of `pool.candidates`, as "
                "`pool.best` and `picks` do.",
            )
        if unknown := set(chosen.values()) - set(REASONS):
            text = f"The strategy's reason {unknown.pop()!r} is none of {', '.join(REASONS)}."
            raise SiteError("bad-strategy", text)
        return chosen


def picks(rows: Tensor | Sequence[int], reason: Reason) -> Picks:
    return dict.fromkeys(torch.as_tensor(rows).tolist(), reason)
