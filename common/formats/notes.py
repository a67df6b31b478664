"""What a site keeps in its store of each run, for itself and for its labelling page."""

from typing import Annotated

from pydantic import BeforeValidator, TypeAdapter

from common.formats import migrations
from common.learning.weights import Weights
from common.modalities.table.effects import Effects
from common.protocol import wire
from common.protocol.replies import Artifact, Curves
from common.protocol.requests import Join
from common.record import Array, Record

JOIN, REVIEW = "join", "review"
ENDED = "finished"  # It holds `End.state`, or nothing if the model was delivered.


class SiteMetrics(Record):
    """A model's exact metrics on the site's held-out rows. They never leave the site."""

    test_rows: int
    accuracy: float
    auroc: float | None
    auroc_low: float | None = None
    auroc_high: float | None = None


class KeptReview(Record):
    round: int
    weights: Weights
    prior: Array | None
    prior_round: int | None = None
    effects: Effects | None = None  # the federation's, like the prior
    centres: Array
    spreads: Array
    artifact: Artifact | None
    curves: Curves | None = None
    positive: str | None = None
    score: SiteMetrics | None = None
    score_alone: SiteMetrics | None = None


_JOIN: TypeAdapter[Join] = TypeAdapter(Annotated[Join, BeforeValidator(migrations.join)])
_REVIEW: TypeAdapter[KeptReview] = TypeAdapter(
    Annotated[KeptReview, BeforeValidator(migrations.kept_review)]
)


def read_join(note: bytes) -> Join:
    return wire.decode(note, _JOIN)


def read_review(note: bytes) -> KeptReview:
    return wire.decode(note, _REVIEW)
