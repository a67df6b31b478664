"""The sums from which the schema is completed."""

import math
from typing import Literal

import numpy as np

from common.modalities.table.histograms import (
    MAGNITUDE_EDGES,
    PARTS,
    NumberHistograms,
    category_rows,
)
from common.modalities.text.words import people_by_word
from common.protocol.statistics.protocol import Sources, Statistic
from common.record import Array, Disclosure


class Magnitudes(Statistic):
    """[columns, bins of `MAGNITUDE_EDGES` and then the missing]."""

    name: Literal["magnitudes"] = "magnitudes"
    columns: list[str]

    budget_share = 0.03
    disclosure = Disclosure(
        "At the start",
        "A histogram of each number and date, in bins a fifth of their value wide",
        "Each person counts once. Values far beyond the site's others are first drawn in.",
        under_dp_sgd="with noise",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.columns), len(MAGNITUDE_EDGES)

    @property
    def sensitivity(self) -> float:
        return math.sqrt(len(self.columns))

    def part(self, site: Sources) -> Array:
        numbers = NumberHistograms(site.data, site.privacy)
        return np.array([numbers.magnitudes(name) for name in self.columns])


class Refinement(Statistic):
    """[columns, spans, PARTS]."""

    name: Literal["refinement"] = "refinement"
    columns: list[str]
    spans: Array  # [columns, spans, (from, up to)]

    budget_share = 0.015
    disclosure = Disclosure(
        "At the start",
        "A finer histogram within the crowded bins",
        "Only of bins that hold a good share of the rows, and four times the minimum count.",
        under_dp_sgd="with noise",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.spans.shape[:2], PARTS

    @property
    def sensitivity(self) -> float:
        return math.sqrt(len(self.columns))

    def part(self, site: Sources) -> Array:
        within = NumberHistograms(site.data, site.privacy).within
        return np.array(list(map(within, self.columns, self.spans, strict=True)))


class CategoryCounts(Statistic):
    """For each column in turn: the rows of each category, and then the missing."""

    name: Literal["category counts"] = "category counts"
    categories: dict[str, list[str]]

    budget_share = 0.02
    disclosure = Disclosure(
        "At the start",
        "The rows of each agreed category, and those that lack a value",
        "Only for categories that some site has named.",
        under_dp_sgd="with noise",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(len(each) + 1 for each in self.categories.values()),)

    @property
    def sensitivity(self) -> float:
        return math.sqrt(len(self.categories))

    def part(self, site: Sources) -> Array:
        return np.concatenate([category_rows(site.data, *each) for each in self.categories.items()])


class WordFrequencies(Statistic):
    name: Literal["word counts"] = "word counts"
    words: list[str]

    disclosure = Disclosure(
        "At the start",
        "The people whose text holds each word",
        "Only for words that some site has named.",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.words),)

    def part(self, site: Sources) -> Array:
        return people_by_word(site.data).reindex(self.words, fill_value=0).to_numpy()


class InputMoments(Statistic):
    """[(sum, sum of squares), words or patches]."""

    name: Literal["input moments"] = "input moments"
    inputs: int

    budget_share = 0.02
    disclosure = Disclosure(
        "At the start",
        "The sum, and the sum of squares, of each word's or patch's input",
        "Patches are first rounded to 16 greys.",
        under_dp_sgd="with noise",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return 2, self.inputs

    @property
    def sensitivity(self) -> float:
        return math.sqrt(2 * self.inputs)

    def part(self, site: Sources) -> Array:
        return site.training.input_moments()[:, -self.inputs :]
