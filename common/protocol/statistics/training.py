"""The sums behind each exchange's weights and each round's queries."""

from itertools import product
from typing import ClassVar, Literal

import numpy as np
import safetensors.numpy

from common.data.labels import UNLABELLED
from common.learning.residual_probe import clip_rows
from common.modalities.schema import Schema
from common.protocol import bins
from common.protocol.statistics.bounded import BoundedStatistic
from common.protocol.statistics.protocol import Side, Sources, Statistic
from common.protocol.statistics.vectors import LARGEST, Amount
from common.record import Array, Disclosure

FEW_LABELS = 3
# Shares of an ensemble's additive model, trees and networks, in sixths: [28, 3].
BLENDS = np.array([each for each in product(range(7), repeat=3) if sum(each) == 6]) / 6
# Of a probe and a network, at four strengths: [28, 2].
PROBE_BLENDS = np.kron([[0.7], [1], [1.4], [2]], [[6 - n, n] for n in range(7)]) / 6


def blends_of(schema: Schema) -> Array:
    return np.asarray(PROBE_BLENDS if schema.encoder else BLENDS)


class WeightChange(Statistic):
    """The change in local training, times the site's labels."""

    name: Literal["weight change"] = "weight change"
    size: int

    of_trained_sites = True
    disclosure = Disclosure(
        "Each exchange",
        "The change of the weights in local training. For text it also reflects unlabelled rows",
        "Only from the minimum count of labels, and unmasked only if two sites have that many.",
        under_dp_sgd="with noise",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def part(self, site: Sources) -> Array:
        if (own := site.trained) is None:
            return np.zeros(self.shape)
        return np.asarray((own.end.joined.astype(np.float64) - own.start.joined) * own.labels)

    def spending(self, step: str, rounds: int) -> None:
        return None


class GradientSquares(Statistic):
    """The estimate of a batch's squared gradient, times the site's label count and UNIT."""

    UNIT: ClassVar = 2.0**10  # so that small squares survive the sum's fixed point
    name: Literal["gradient squares"] = "gradient squares"
    size: int
    of_trained_sites = True
    disclosure = Disclosure(
        "Each exchange",
        "For tables, the square of a gradient at the global weights",
        "Uses no label: the rows are a random sample, and their classes are drawn from the model.",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def part(self, site: Sources) -> Array:
        if (own := site.trained) is None or own.squares is None:
            return np.zeros(self.shape)
        return np.asarray(np.minimum(own.squares * (own.labels * self.UNIT), LARGEST / 2))


class BlendLosses(BoundedStatistic):
    """For each of `blends_of`, the log-loss of labels that the global model had not yet learned,
    less its mean over the blends. The last value is the number of those labels."""

    MAX_ROW_NORM: ClassVar = 2.0
    NOISE_MULTIPLIER: ClassVar = 1.0
    name: Literal["blend losses"] = "blend losses"
    of_trained_sites = True
    disclosure = Disclosure(
        "Each exchange",
        "For tables and encoders, the loss on new labels under 28 blends of the model's members",
        "Each label counts once. Its losses are clipped, and the sum has noise in proportion.",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(BLENDS) + 1,)

    def part(self, site: Sources) -> Array:
        if not (site.trained and site.trained.labels and len(rows := self._take_new_rows(site))):
            return np.zeros(self.shape)
        return np.append(self.sum_losses(site.training, rows), len(rows))

    @classmethod
    def sum_losses(cls, side: Side, rows: Array) -> Array:
        """Return [blends]: the sum of the centred and clipped losses of these labelled rows."""
        losses = side.blend_losses(rows, blends_of(side.schema)).T
        centred = losses - losses.mean(axis=1, keepdims=True)
        return np.asarray(clip_rows(centred, cls.MAX_ROW_NORM).sum(axis=0))

    def get_row_bound(self, site: Sources) -> Array:
        return np.append(np.full(len(BLENDS), self.MAX_ROW_NORM), 0)

    def get_noise_multiplier(self, site: Sources) -> float:
        return self.NOISE_MULTIPLIER

    def _take_new_rows(self, site: Sources) -> Array:
        """Return the rows that are first trained on in this step, and record them."""
        assert site.trained
        rows, saved = site.trained.learned, site.recall(self.name)
        keys = site.data.keys[rows]
        record = safetensors.numpy.load(saved) if saved else {"seen": keys}
        seen = record["seen"]  # The first labels are not scored: no model has been trained yet.
        new_keys = keys[~np.isin(keys, seen)]
        steps = np.append(record.get("steps", np.zeros(len(seen))), [self.step] * len(new_keys))
        seen = np.append(seen, new_keys)
        if len(new_keys) or not saved:
            site.keep(self.name, safetensors.numpy.save({"seen": seen, "steps": steps}))
        return np.asarray(rows[np.isin(keys, seen[steps == self.step])])


class ClassesFound(BoundedStatistic):
    """The labels of each class."""

    NOISE_MULTIPLIER: ClassVar = 0.7
    MARGIN: ClassVar = 1.5  # standard deviations of the noise, by which a count must pass
    name: Literal["classes found"] = "classes found"
    classes: int
    is_cumulative = True
    disclosure = Disclosure(
        "Each round",
        "The number of labels of each class",
        "With noise. Each label is in one increment. Asked only until every class is found.",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.classes,)

    def part(self, site: Sources) -> Array:
        targets = site.training.targets
        return np.bincount(targets[targets != UNLABELLED], minlength=self.classes)

    def get_row_bound(self, site: Sources) -> float:
        return 1

    def get_noise_multiplier(self, site: Sources) -> float:
        return self.NOISE_MULTIPLIER

    @classmethod
    def select_classes(cls, total: Amount) -> list[int]:
        """Return the classes that have FEW_LABELS, beyond what the noise would explain."""
        return np.flatnonzero(total.values >= FEW_LABELS + cls.MARGIN * total.noise).tolist()


class Margins(Statistic):
    name: Literal["margins"] = "margins"

    of_model = True
    disclosure = Disclosure(
        "Each round", "A 24-bin histogram of the model's doubt over the pool", "Uses no label."
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(bins.MARGIN_EDGES) - 1,)

    def part(self, site: Sources) -> Array:
        histogram = np.histogram(site.training.pool_margins(), bins.MARGIN_EDGES)[0].astype(float)
        site.keep(self.name, histogram.tobytes())
        return histogram

    def claim(self, site: Sources, shortlist: Array) -> float | None:
        """How many of the rows in the site's last part are on the shortlist."""
        saved = site.recall(self.name)
        return round(float(np.frombuffer(saved) @ shortlist), 1) if saved else None
