"""All that the coordinator needs to go on after a round."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter

from common.errors import UserError
from common.formats import migrations
from common.learning.weights import Weights
from common.modalities.schema import Schema
from common.modalities.table.effects import Effects
from common.protocol import wire
from common.protocol.replies import Status
from common.record import Array, Record
from common.rules import Rule
from common.study import Study


class Anchor(Record):
    """The model that a study started from."""

    weights: Weights
    labels: int  # that it was trained on


class Checkpoint(BaseModel):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    format: Literal[3] = 3
    run: str
    study: Study
    agreed: Schema
    round: int = 0
    step: int = 0
    weights: Weights
    velocity: Array
    anchor: Anchor | None = None
    squares: Array | None = None  # an ensemble's running mean of squared gradients
    blend_losses: Array | None = None  # and its discounted losses on new labels
    reserve: float = 0  # the share of their first labels that sites still hold back
    probed_labels: int = 0  # behind the probe
    covariance: Array | None = None  # of an encoder's vectors at unit length
    probe_prior: Anchor | None = None  # the model whose probe preceded the sums of residuals
    trained: bool = False
    averaged: list[str] = []  # the sites in the last average
    last_average: Array | None = None  # absent when drift correction must start afresh
    statuses: dict[str, Status] = {}  # kept so that a replayed round is planned as it first was
    withdrawn: list[str] = []  # the sites that were revoked
    claims: dict[str, float] = {}  # to the shortlist of doubtful rows
    classes_found: list[int] = []  # those that have a few labels
    prior: Array | None = None
    prior_round: int | None = None  # whose model the prior explains
    effects: Effects | None = None
    pooled_surrogate: Array | None = None  # for text and images
    rare_classes: list[int] = []
    rules: list[Rule] = []  # the candidates for the next review
    scored: int | None = None  # the last round whose model has paid for a final evaluation
    scored_sites: list[str] = []  # those that it covers

    # The round's part of its line in metrics.csv. The rest comes when sites review its model.
    seconds: float = 0
    bytes_up: int = 0

    @property
    def inherited_labels(self) -> int:
        return self.anchor.labels if self.anchor else 0

    @property
    def labels_spent(self) -> int:
        return sum(status.labels + status.waiting for status in self.statuses.values())


_SAVED: TypeAdapter[Checkpoint] = TypeAdapter(
    Annotated[Checkpoint, BeforeValidator(migrations.checkpoint)]
)


def read_checkpoint(file: Path) -> Checkpoint:
    try:
        return wire.decode(file.read_bytes(), _SAVED, limit=None)
    except wire.MalformedError:
        raise UserError(f"{file} is damaged, or from a newer Fedlantern.") from None
