"""What a statistic declares, and what it may be computed from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np

from common.data.dataset import Dataset
from common.errors import SiteError
from common.learning.weights import Weights
from common.modalities.schema import Schema
from common.protocol.statistics.snapshot import Snapshot, SnapshotName
from common.record import Array, Disclosure, Record
from common.rules.cells import Cells
from common.study.privacy import PrivacySettings

if TYPE_CHECKING:  # it brings in PyTorch
    from common.modalities.embedding import Embedder


class Side(Protocol):
    """A site's rows on one side of the hold-out, under the global model."""

    data: Dataset
    schema: Schema
    targets: Array  # [rows]: each one's class, or UNLABELLED

    @property
    def cells(self) -> Cells: ...

    def predictions(self) -> Array:
        """[rows]."""

    def scored(self, *, tuning: bool = False) -> Scored:
        """Under an aim, a threshold is chosen on the `tuning` rows, and scored on the others."""

    def pool_margins(self) -> Array:
        """[rows that were never asked about]."""

    def input_moments(self) -> Array:
        """[(sum, sum of squares), inputs]."""

    def vectors(self, rows: Array) -> Array:
        """[rows, width]: the pretrained encoder's."""

    def probe_logits(self, rows: Array) -> Array:
        """[rows, classes]: of the global model's linear probe alone."""

    def surrogate_gradient(self, at: Array) -> Array:
        """As `SurrogateGradient` lays it out."""

    def blend_losses(self, rows: Array, blends: Array) -> Array:
        """[blends, rows]: the log-loss of these labelled rows, under each blend of the members."""


class Trained(NamedTuple):
    labels: int
    start: Weights
    end: Weights
    squares: Array | None  # a label-free estimate of the squared gradient
    learned: Array  # the places of the labelled rows that it did not hold in reserve


class Scored(NamedTuple):
    """A side's labelled rows."""

    rows: Array
    probabilities: Array  # [rows, classes]
    labels: Array
    people: Array
    predicted: Array

    @property
    def right(self) -> Array:
        return np.asarray(self.predicted == self.labels)

    def drop_rows(self) -> Scored:
        return Scored._make(array[:0] for array in self)


def _refuse_snapshot(name: SnapshotName) -> Snapshot:
    raise SiteError("not-joined", "Was asked for a sum that needs a schema.")


@dataclass(frozen=True)
class Sources:
    data: Dataset  # the training rows
    privacy: PrivacySettings
    keep: Callable[[str, bytes], None]  # a note for a later sum of the run
    recall: Callable[[str], bytes | None]
    sides: tuple[Side, Side] | None = None  # once the site has joined
    trained: Trained | None = None  # if it has just trained
    embedder: Callable[[Schema], Embedder | None] = lambda schema: None  # before it has joined
    load_snapshot: Callable[[SnapshotName], Snapshot] = _refuse_snapshot

    @property
    def training(self) -> Side:
        return self._side(0)

    @property
    def held_out(self) -> Side:
        return self._side(1)

    def _side(self, number: int) -> Side:
        if self.sides is None:
            raise SiteError("not-joined", "Was asked for a sum that needs a schema.")
        return self.sides[number]


class Spending(NamedTuple):
    """What one release takes from a site's privacy budget."""

    share: float
    release: str  # the same release is never paid for twice


class Statistic(Record):
    """Its fields are the coordinator's question, and `part` is a site's answer."""

    disclosure: ClassVar[Disclosure]
    of_model: ClassVar[bool] = False  # so a request for it has to bring the global weights
    of_trained_sites: ClassVar[bool] = False  # the others add zeros, which hide nothing
    budget_share: ClassVar[float] = 0

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def part(self, site: Sources) -> Array:
        """Exact. The site's gate then applies the rule in `disclosure`."""
        raise NotImplementedError

    @property
    def subject(self) -> str:
        """The statistic's name, as part of the name of a step or a release."""
        return str(self.model_dump(include={"name"})["name"])

    @property
    def sensitivity(self) -> float:
        """How far one more row can move a part, in L2."""
        return math.inf

    def spending(self, step: str, rounds: int) -> Spending | None:
        """Under dp-sgd, for the noise that the gate adds. `None` if a part has its own."""
        return Spending(self.budget_share, f"{self.subject} {step}")


def compute_exact_part(statistic: Statistic, sources: Sources) -> Array:
    """Return the site's part before any noise, as float64 values in the statistic's shape."""
    return np.asarray(statistic.part(sources), np.float64).reshape(statistic.shape)
