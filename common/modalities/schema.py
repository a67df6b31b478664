"""How every site turns its rows into the same numbers.

A row's *inputs* are its columns' inputs in order, and then its words or its image's patches.
A *feature* is a group of inputs that a person can name: a column, a word or a patch.
"""

import math
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from common.record import Array, Record

PATCHES_A_SIDE = 32
SCALES_HEEDED = 10


class NumberColumn(Record):
    """One standardised input. A date counts in days, and a flag is 0 or 1."""

    kind: Literal["number", "date"]
    name: str
    mean: float  # the centre: a flag's mean, and otherwise the median
    scale: float = Field(gt=0)
    usual: tuple[float, float] | None = None  # between these lie nearly all training values
    yes_or_no: bool = False  # sites write it in words
    marks_missing: bool
    knots: tuple[float, ...] = ()  # quantiles, between which the ensemble bends
    shares: tuple[float, ...] = ()  # of the values, that lie at each knot or lean towards it
    bounded: bool = True  # whether `bounds` apply
    cuts: Literal["decimal", "whole", "calendar"] = "decimal"  # at which rules and concepts cut it

    @property
    def width(self) -> int:
        return 1 + self.marks_missing

    @property
    def is_flag(self) -> bool:
        """Only a column of zeros and ones has this variance for its mean."""
        return self.yes_or_no or math.isclose(self.scale**2, self.mean * (1 - self.mean))

    @property
    def bounds(self) -> tuple[float, float]:
        """A value beyond these counts as the bound, so that it cannot outweigh a row's others."""
        reach = SCALES_HEEDED * self.scale
        heeded = [self.mean - reach, self.mean + reach, *(self.usual or ())]
        heeded += [0.0, 1.0] * self.is_flag
        return min(heeded), max(heeded)

    def as_input(self, value: float) -> float:
        return math.asinh((value - self.mean) / self.scale)


class CategoryColumn(Record):
    """One input for each category. A rare or unseen category sets none of them."""

    kind: Literal["category"] = "category"
    name: str
    categories: list[str]
    marks_missing: bool

    @property
    def width(self) -> int:
        return len(self.categories) + self.marks_missing


class Vocabulary(Record):
    columns: list[str]
    words: list[str]
    idf: list[float]
    word_model: Literal["fixed", "adapted"] = "fixed"  # to the classes, texts and word endings


class Pretrained(Record):
    """The study's encoder, and how its vectors are used."""

    width: int
    weights_hash: str | None = None
    centre: list[float] = []  # of the federation's vectors; without it they are used as they come
    scale: list[float] = []
    class_vectors: list[list[float]] = []  # of the classes' names; empty for a name that is a code
    probed: bool = False  # whether the model is a probe and a network, or only a network

    def names(self, classes: int) -> Array:
        """[classes, width], with zeros for a class whose name means nothing."""
        vectors = self.class_vectors or [[]] * classes
        return np.array([each or [0] * self.width for each in vectors], float)

    def standardised(self, vectors: Array) -> Array:
        """Centred, scaled, and of such a length that the mean square is 1."""
        if not self.centre:
            return vectors.astype(np.float32)
        own = (vectors - np.array(self.centre, np.float32)) / np.array(self.scale, np.float32)
        return np.asarray(own / np.sqrt(np.square(own).mean(axis=-1, keepdims=True) + 1e-12))


Levels = tuple[float, float]  # the pixel values of black and of white


class ImageShape(Record):
    channels: Literal[1, 3]
    side: int
    # The sites' ranges, narrowest first. Under None, 16-bit files are read by their upper byte.
    levels: list[Levels] | None = None
    # Of a square with the area at which a pretrained encoder reads them.
    encoder_side: int = Field(0, ge=0, le=256)

    @property
    def is_small(self) -> bool:
        return self.side <= PATCHES_A_SIDE

    @property
    def patches_a_side(self) -> int:
        """Small images are explained by pixels, larger ones by patches."""
        return self.side if self.is_small else PATCHES_A_SIDE // 2


class LabelType(Record):
    """How a source with types, such as a data frame, held the labels."""

    dtype: str  # as pandas names it; for a categorical, that of its categories
    values: list[bool | int | float | str]  # one for each class
    categories: list[bool | int | float | str] | None = None
    ordered: bool = False


class Subgroups(Record):
    """How one column divides the rows, for scores. A row may be in none."""

    column: str
    names: list[str]
    categories: list[str] = []
    ranges: list[tuple[float | None, float | None]] = []  # of a number: from, and up to before


class Decision(Record):
    """How probabilities become a prediction."""

    positive: int | None = Field(None, ge=0, le=1)
    threshold: float | None = None

    def __call__(self, probabilities: Array) -> Array:
        """From [rows, classes], each row's class: the likeliest, unless there is a threshold."""
        if self.threshold is None or self.positive is None:
            return np.asarray(probabilities.argmax(axis=1))
        return np.where(
            probabilities[:, self.positive] >= self.threshold, self.positive, 1 - self.positive
        )


class Features(NamedTuple):
    names: list[str]
    of_input: Array  # [inputs]: the feature to which each input belongs
    first_input: Array  # [features]
    directed: Array  # [features]: whether "more of it" has a meaning
    grid: int | None  # if they are the patches of a picture, how many lie along each side


class Schema(Record):
    format: Literal[2] = 2
    label: str
    classes: list[str]
    positive: str | None = None  # of two classes, the one that signs and sensitivity are about
    threshold: float | None = Field(None, ge=0, le=1)  # its probability, from which it is predicted
    label_type: LabelType | None = None
    columns: list[NumberColumn | CategoryColumn] = []
    table_network: Literal["ensemble", "perceptron"] = "perceptron"
    vocabulary: Vocabulary | None = None
    image: ImageShape | None = None
    encoder: Pretrained | None = None
    subgroups: list[Subgroups] = []
    left_out: dict[str, str] = {}  # column name: why
    centres: list[float] = []  # each input's mean over the federation
    spreads: list[float] = []  # and its standard deviation

    @property
    def modality(self) -> str:
        return "text" if self.vocabulary else "image" if self.image else "table"

    @property
    def positive_class(self) -> int | None:
        """Its number, if there are two classes. Until it is settled, the second."""
        if len(self.classes) > 2:
            return None
        return self.classes.index(self.positive) if self.positive else 1

    @property
    def decision(self) -> Decision:
        return Decision(positive=self.positive_class, threshold=self.threshold)

    @property
    def has_only_columns(self) -> bool:
        """Whether every feature is a column, as rules and concepts need."""
        return not (self.vocabulary or self.image)

    @property
    def takes_features(self) -> bool:
        """Whether the model's network takes words or pixels, and not an encoder's vectors."""
        if not self.encoder:
            return True
        return self.encoder.probed and (self.image is None or self.image.is_small)

    @property
    def is_sparse(self) -> bool:
        return bool(self.vocabulary) and self.takes_features

    @property
    def column_names(self) -> list[str]:
        """Of all columns that the model reads."""
        texts = self.vocabulary.columns if self.vocabulary else []
        return [each.name for each in self.columns] + texts

    @property
    def model_shape(self) -> tuple[int, ...]:
        """Of one row as the task model takes it: columns, words or pixels, and then vectors."""
        own = self.image and (self.image.channels, self.image.side, self.image.side)
        if own and not (self.encoder or self.columns):
            return own
        features = math.prod(own or [len(self.vocabulary.words) if self.vocabulary else 0])
        vectors = self.encoder.width if self.encoder else 0
        return (self.column_inputs + features * self.takes_features + vectors,)

    @property
    def column_inputs(self) -> int:
        return sum(column.width for column in self.columns)

    def blank(self, width: int) -> Array:
        """The row from which explanations start: mean columns, no words, and a black image."""
        blank = np.zeros(width, np.float32)
        blank[: self.column_inputs] = self.centres[: self.column_inputs]
        return blank

    def with_spreads(self, centres: Array, spreads: Array) -> Schema:
        return self.model_copy(update={"centres": centres.tolist(), "spreads": spreads.tolist()})

    @cached_property
    def features(self) -> Features:
        singles = self.vocabulary.words if self.vocabulary else []
        if self.image:
            side = range(self.image.patches_a_side)
            unit = "pixel" if len(side) == self.image.side else "patch"
            singles = [f"{unit} r{row} c{column}" for row in side for column in side]
        if self.columns and self.vocabulary:
            singles = [f"“{word}”" for word in singles]
        widths = np.array([column.width for column in self.columns] + [1] * len(singles), int)
        directed = [column.kind != "category" for column in self.columns] + [True] * len(singles)
        return Features(
            names=[column.name for column in self.columns] + singles,
            of_input=np.repeat(np.arange(len(widths)), widths),
            first_input=np.cumsum(widths) - widths,
            directed=np.array(directed, bool),
            grid=self.image.patches_a_side if self.image else None,
        )
