"""The sums over a pretrained encoder's vectors."""

import math
from typing import ClassVar, Literal

import numpy as np
import safetensors.numpy

from common.data.labels import UNLABELLED
from common.errors import SiteError
from common.learning.residual_probe import (
    INTERCEPT_FEATURE,
    clip_rows,
    get_probe_features,
    get_reference_probabilities,
)
from common.modalities.schema import Schema
from common.protocol.statistics.bounded import BoundedStatistic
from common.protocol.statistics.protocol import Sources, Statistic
from common.record import Array, Disclosure

ROWS_SAMPLED, ROWS_AT_ONCE = 1_000, 8_192


class VectorMoments(Statistic):
    """[the mean, the mean square, and then each class's name, width], times the site's rows."""

    name: Literal["vector moments"] = "vector moments"
    draft: Schema
    disclosure = Disclosure(
        "At the start",
        "With an encoder, the mean and the mean square of its vectors",
        "Uses no label.",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return 2 + len(self.draft.classes), self.draft.encoder.width if self.draft.encoder else 0

    def part(self, site: Sources) -> Array:
        if not (embedder := site.embedder(self.draft)):
            raise SiteError("not-joined", "Was asked for a sum that needs an encoder.")
        sample = site.data.take(np.arange(min(len(site.data), ROWS_SAMPLED)))
        vectors = embedder.vectors(sample, self.draft).astype(np.float64)
        moments = vectors.mean(axis=0), np.square(vectors).mean(axis=0)
        return len(site.data) * np.vstack([*moments, embedder.class_vectors(self.draft)])


class VectorProducts(BoundedStatistic):
    """The lower triangle of U'U, where U holds all training rows' vectors at unit length."""

    NOISE_MULTIPLIER: ClassVar = 0.3
    name: Literal["vector products"] = "vector products"
    step: Literal[0] = 0  # so that a site answers once in a run
    width: int
    disclosure = Disclosure(
        "At the start",
        "With an encoder, the covariance of its vectors",
        "Uses no label, and all rows alike. With noise, and once in a run.",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width * (self.width + 1) // 2,)

    def part(self, site: Sources) -> Array:
        products = np.zeros((self.width, self.width))
        for rows in _split_rows(np.arange(len(site.data))):
            vectors = clip_rows(site.training.vectors(rows), 1)
            products += vectors.T @ vectors
        return np.asarray(products[np.tri(self.width, dtype=bool)])

    def get_row_bound(self, site: Sources) -> float:
        return 1

    def get_noise_multiplier(self, site: Sources) -> float:
        return self.NOISE_MULTIPLIER

    def unpack_matrix(self, total: Array) -> Array:
        """Return the symmetric matrix [width, width]."""
        products = np.zeros((self.width, self.width))
        products[np.tri(self.width, dtype=bool)] = total
        return products + np.tril(products, -1).T


class ProbeSums(BoundedStatistic):
    """[classes, width + 1]: over the labelled rows, each one's residual times its features.

    A row's residual is that of the probe at the time of its first sum, so its term never changes
    unless its label does.
    """

    NOISE_MULTIPLIER: ClassVar = 0.6  # for up to FEW_CLASSES
    FEW_CLASSES: ClassVar = 4
    name: Literal["probe sums"] = "probe sums"
    width: int
    classes: int
    of_trained_sites = is_cumulative = True
    disclosure = Disclosure(
        "Each round",
        "With an encoder, the labelled rows' vectors, weighted by the probe's error in each class",
        "Each row's term is clipped, and is in one increment, which has noise in proportion.",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.classes, self.width + 1

    def part(self, site: Sources) -> Array:
        side, sums = site.training, np.zeros(self.shape)
        if not (site.trained and site.trained.labels):
            return sums
        labelled = np.flatnonzero(side.targets != UNLABELLED)
        residuals = -self._get_first_probabilities(site, labelled).astype(np.float64)
        residuals[np.arange(len(labelled)), side.targets[labelled]] += 1
        for indices in _split_rows(np.arange(len(labelled))):
            features = get_probe_features(side.vectors(labelled[indices]))
            sums += clip_rows(residuals[indices], 1).T @ features
        return sums

    def get_row_bound(self, site: Sources) -> float:
        return math.hypot(1, INTERCEPT_FEATURE)

    def get_noise_multiplier(self, site: Sources) -> float:
        """With more classes each has fewer rows, of which a pooled model reveals more too."""
        return float(self.NOISE_MULTIPLIER * min(self.FEW_CLASSES / self.classes, 1) ** 0.3)

    def _get_first_probabilities(self, site: Sources, rows: Array) -> Array:
        """Return [rows, classes] as recorded. New rows are recorded under the present probe."""
        keys, saved = site.data.keys[rows], site.recall(self.name)
        record = {"keys": keys[:0], "probabilities": np.empty((0, self.classes), np.float16)}
        record = safetensors.numpy.load(saved) if saved else record
        if len(new_rows := rows[~np.isin(keys, record["keys"])]):
            logits = np.vstack(list(map(site.training.probe_logits, _split_rows(new_rows))))
            probabilities = get_reference_probabilities(logits).astype(np.float16)
            record["keys"] = np.append(record["keys"], site.data.keys[new_rows])
            record["probabilities"] = np.vstack([record["probabilities"], probabilities])
            site.keep(self.name, safetensors.numpy.save(record))
        order = np.argsort(record["keys"])
        indices = order[np.searchsorted(record["keys"], keys, sorter=order)]
        return np.asarray(record["probabilities"][indices])


def _split_rows(rows: Array) -> list[Array]:
    return np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1)
