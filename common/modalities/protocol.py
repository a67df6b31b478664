"""The six parts of a modality. Each is a module of that name in the modality's folder.

Parts are imported when they are first used, so that reading a file needs no PyTorch.
"""

import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import pandas as pd

from common.data.dataset import Dataset, Table
from common.learning.recipe import Recipe
from common.modalities.profile import NameFilter, Profile
from common.modalities.schema import Schema
from common.record import Array
from common.study import Study
from common.study.data import DataSettings
from common.study.privacy import PrivacySettings

if TYPE_CHECKING:
    import torch
    from scipy import sparse
    from torch import Tensor, nn

    from common.learning.classifier import Classifier
    from common.modalities.embedding import Embedder
    from common.modalities.encoded import Encoded

type Input = Path | pd.DataFrame | Array


class Finding(NamedTuple):
    """Rows to predict that are unlike the training rows."""

    rows: Array  # bool [rows]
    mark: str | None  # for each of these rows
    warning: str | None  # for the data as a whole; None if training rows would show as much


class Shown(NamedTuple):
    fields: dict[str, str]
    texts: dict[str, str]
    image: str | None  # a data: URL


class Reading(Protocol):
    def takes(self, source: Input, study: DataSettings) -> bool:
        """Whether the source is of this modality, if it is of none before it in the registry."""

    def has_test_part(self, source: Input) -> bool: ...

    def read(
        self,
        source: Input,
        study: DataSettings,
        part: str,
        site: str,
        *,
        guessing: bool,
        subject_columns: list[str] | None,
    ) -> Dataset:
        """The `train` or `test` rows. `load_dataset` describes the keyword arguments."""

    def read_new(
        self, source: Input, study: DataSettings, schema: Schema
    ) -> tuple[Table, pd.Index]:
        """Every record to predict, in order, and each one's name for a person."""


class Profiling(Protocol):
    def describe(
        self, data: Dataset, privacy: PrivacySettings, names: NameFilter
    ) -> dict[str, Any]:
        """At a site: its own fields of the `Profile`."""

    def agree(self, study: Study, sites: list[Profile]) -> dict[str, Any]:
        """At the coordinator: its own fields of the `Schema`, if the sites have such data."""


class Encoding(Protocol):
    def embedder(self, name: str, device: torch.device, cache: Path | None) -> Embedder:
        """Only of a modality that has a default encoder."""

    def encode(self, table: Table, schema: Schema, embed: Embedder | None) -> Encoded: ...

    def shifts(self, table: Table, encoded: Encoded, schema: Schema) -> Iterator[Finding]: ...


class Network(Protocol):
    def recipe(self, schema: Schema) -> Recipe: ...

    def layers(self, schema: Schema, hidden: tuple[int, ...]) -> tuple[nn.Module, nn.Module]:
        """An encoder, whose output Fed-MADS compares, and a head."""


class Explaining(Protocol):
    TOP_K: int  # features a class, with which a surrogate agrees as well as a dense one does

    def in_parts(
        self, model: Classifier, table: Table, schema: Schema, embed: Embedder | None
    ) -> Iterator[Encoded]:
        """The rows in order, encoded with all that `attribute` needs."""

    def attribute(
        self, model: Classifier, rows: Encoded, schema: Schema, prior: Array | None
    ) -> sparse.csr_array:
        """[rows, inputs]: integrated gradients from `Schema.blank` to each row."""

    def slopes(self, model: Classifier, batch: Tensor, schema: Schema) -> Tensor:
        """[rows, inputs]: a rough mean gradient on the way to each row."""

    def probes(self, schema: Schema, device: torch.device) -> tuple[Tensor, Tensor] | None:
        """Made-up rows that every site adds to its surrogate's: as the model's inputs, and as the
        surrogate's."""


class Display(Protocol):
    def show(self, row: Dataset, schema: Schema, *, with_image: bool) -> Shown: ...


class DefaultEncoder(NamedTuple):
    name: str  # on Hugging Face
    weights_hash: str
    width: int  # of its vectors, so that a site can describe itself without loading it


@dataclass(frozen=True)
class Modality:
    name: str  # of its folder
    noun: str  # for messages
    encoder: DefaultEncoder | None = None

    @property
    def reading(self) -> Reading:
        return cast(Reading, self._part("reading"))

    @property
    def profile(self) -> Profiling:
        return cast(Profiling, self._part("profile"))

    @property
    def encoding(self) -> Encoding:
        return cast(Encoding, self._part("encoding"))

    @property
    def network(self) -> Network:
        return cast(Network, self._part("network"))

    @property
    def features(self) -> Explaining:
        return cast(Explaining, self._part("features"))

    @property
    def display(self) -> Display:
        return cast(Display, self._part("display"))

    def _part(self, name: str) -> object:
        return importlib.import_module(f"common.modalities.{self.name}.{name}")
