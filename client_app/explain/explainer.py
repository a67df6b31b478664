"""Steps 3 and 4 of xFedAlign: a site's surrogate, and the artifact that tells of it."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from client_app.data.rows import Rows
from client_app.explain.faithfulness import Perturbation
from client_app.explain.surrogate import FeatureSpace, fit_near, fit_surrogate
from common.learning.inference import logits_of
from common.learning.surrogates import Examples, Surrogate
from common.learning.tensors import sample
from common.modalities import modality_of
from common.protocol.artifact import compress
from common.protocol.replies import Explanation, Faithfulness
from common.protocol.requests import Review
from common.record import Array

ROWS_FITTED, ROWS_COMPARED, ROWS_TRIED = 1_024, 512, 64


class Explainer:
    def __init__(
        self, training: Rows, held_out: Rows, review: Review, top_k: int, min_count: int
    ) -> None:
        self._training, self._held_out, self._review = training, held_out, review
        self._top_k, self._min_count = top_k, min_count
        self.schema = training.schema.with_spreads(review.centres, review.spreads)
        self.space = FeatureSpace(training.schema.features, training.tensor(review.spreads))
        self._prior = None if review.prior is None else training.tensor(review.prior)
        # Labelled rows join in, because a random sample may hold none of a rare class.
        drawn = (
            sample(training.everything, ROWS_FITTED),
            sample(training.labelled, ROWS_FITTED // 8),
        )
        self._fitted = torch.cat(drawn).unique()
        self._examples = training.examples(self._fitted)
        self._compared = sample(held_out.everything, ROWS_COMPARED)
        if not held_out.are_enough(self._compared, min_count):
            self._compared = self._compared[:0]

    def explain(self) -> Explanation:
        """The aligned surrogate's artifact. If thorough, with the unaligned one and a test."""
        surrogate = self.fit(self._review.alignment, self._review.pooled)
        is_pooled = self._review.pooled is not None
        if not self._review.thorough:
            return self.describe(surrogate, every_class=is_pooled)
        more = {
            "unaligned": self.describe(self.fit(0)),
            "faithfulness": self.faithfulness(surrogate),
        }
        return self.describe(surrogate, every_class=is_pooled).model_copy(update=more)

    @cached_property
    def reported(self) -> Tensor:
        """[classes, 1]: those that the model sees here, or labellers have, in enough rows."""
        rows, predicted = self._training, self._examples.logits.argmax(1)
        seen = [
            rows.are_enough(self._fitted[predicted == each], self._min_count)
            or rows.are_enough(rows.labelled[rows.labels == each], self._min_count)
            for each in range(len(self.schema.classes))
        ]
        return rows.tensor(np.array(seen))[:, None]

    def fit(self, alignment: float, pooled: Array | None = None) -> Surrogate:
        """Without the federation's surrogate and without alignment, it is the site's alone."""
        rows, examples, aims = self._training, self._examples, (self.space, self._prior, alignment)
        if pooled is not None:
            near = Surrogate.unpacked(rows.tensor(pooled))
            # Every class will be reported, so none may show the pull of only a few rows.
            common = self.reported[examples.logits.argmax(1), 0]
            examples = rows.examples(self._fitted[common])
            return fit_near(near, rows.tensor(self._review.centres), examples, *aims)
        if probes := modality_of(self.schema).features.probes(self.schema, rows.device):
            (inputs, readable), every = probes, torch.arange(len(probes[0]), device=rows.device)
            examples = examples.joined(Examples(readable, logits_of(rows.model, inputs, every)))
        return fit_surrogate(examples.rows, examples.logits, *aims)

    def describe(self, surrogate: Surrogate, *, every_class: bool = False) -> Explanation:
        signed = self.space.signed(surrogate.weights) * (every_class or self.reported)
        attributions = signed.nan_to_num().cpu().numpy()
        artifact = compress(attributions, self._top_k)
        return Explanation(artifact=artifact, agreement=self.agreement(surrogate))

    def agreement(self, surrogate: Surrogate) -> float | None:
        """How often it predicts what the model does, on held-out rows."""
        rows, compared = self._held_out, self._compared
        if not len(compared):
            return None
        predicted = rows.logits[compared].argmax(1)
        mimicked = surrogate(rows.encoded.readable(compared, self.schema)).argmax(1)
        return float((predicted == mimicked).float().mean())

    def faithfulness(self, surrogate: Surrogate) -> Faithfulness | None:
        """`None` too where a row would have to be encoded again, to take a feature from it."""
        if not len(self._compared) or self._held_out.encoded.named is not None:
            return None
        tried = self._compared[:ROWS_TRIED]
        perturbation = Perturbation(
            self._held_out.model, self._held_out.encoded, tried, self.schema
        )
        own, random = (
            perturbation.areas(perturbation.contributions(surrogate.weights)),
            perturbation.areas(None),
        )
        return Faithfulness(**dict(zip(Faithfulness.model_fields, own + random, strict=True)))
