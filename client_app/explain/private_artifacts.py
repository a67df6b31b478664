"""Artifacts with row-level differential privacy.

A surrogate cannot give that, since it is fitted to all rows at once. Here each row's attribution
follows from that row and the global model alone, and has unit length. The rows are summed by
predicted class, so one row moves the sum by at most 1. Noise comes before the top k is chosen.

Words and pixels are many, so each stands out less. Their noisy sums are averaged over the rounds,
which costs no further budget.
"""

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from client_app.data.rows import Rows
from client_app.explain.surrogate import FeatureSpace
from client_app.privacy.ledger import Ledger, noise, uniform
from common.learning.tensors import chunks, take
from common.modalities import modality_of
from common.modalities.schema import Schema
from common.models import top_k
from common.protocol import wire
from common.protocol.artifact import compress
from common.protocol.replies import Explanation
from common.protocol.requests import Review
from common.protocol.statistics.vectors import Amount
from common.record import Array

COUNT = 0.3  # the length that a row gives to its class's count, and not to its features
LEAST_GAIN = 0.25  # a round's share of the running mean, so that it follows a changing model
RUNNING_MEAN = "noisy sums"  # a note in the store
_EXPLANATION = TypeAdapter(Explanation)


def explain_privately(
    rows: Rows, review: Review, round_: int, ledger: Ledger
) -> Explanation | None:
    """The round's artifact, or `None` once the budget is spent."""
    cost, study = ledger.artifact_cost, ledger.study

    store, schema = ledger.store, rows.schema.with_spreads(review.centres, review.spreads)
    to_keep = []

    def make() -> bytes:
        sums = row_sums(rows, review)
        noisy = Amount(sums + cost**-0.5 * noise(sums.shape), 1 / cost)
        if not schema.has_only_columns:
            if saved := store.recall(ledger.run, RUNNING_MEAN):
                before = np.frombuffer(saved)
                noisy = running_mean(Amount(before[:-1].reshape(sums.shape), before[-1]), noisy)
            to_keep.append(np.append(*noisy).tobytes())
        attributions = attributions_from(noisy.values, noisy.noise, schema, study.min_count)
        artifact = compress(attributions, top_k(study, rows.schema))
        return wire.encode(Explanation(artifact=artifact, agreement=None))

    released = ledger.release("artifact", round_, cost, make, keep_from=round_ - 1)
    if to_keep:  # only now that it is paid for
        store.note(ledger.run, RUNNING_MEAN, to_keep[0])
    return None if released is None else wire.decode(released, _EXPLANATION)


def running_mean(before: Amount, new: Amount) -> Amount:
    gain = max(before.variance / (before.variance + new.variance), LEAST_GAIN)
    variance = (1 - gain) ** 2 * before.variance + gain**2 * new.variance
    return Amount((1 - gain) * before.values + gain * new.values, variance)


def row_sums(rows: Rows, review: Review) -> Array:
    """[classes, features and a count], over rows that are each drawn with the review's chance."""
    schema = rows.schema.with_spreads(review.centres, review.spreads)
    drawn = rows.tensor(np.flatnonzero(uniform((len(rows.data),)) < review.chance))
    space = FeatureSpace(schema.features, rows.tensor(review.spreads))
    sums = space.spreads.new_zeros(
        len(schema.classes), len(space.directed) + 1, dtype=torch.float64
    )
    for chunk in chunks(rows.inputs, drawn, at_most=2**22 // len(space.spreads) + 1):
        if len(chunk):
            batch = take(rows.inputs, chunk)
            gradients = modality_of(schema).features.slopes(rows.model, batch, schema)
            predicted = rows.model.predict(batch)
            sums.index_add_(0, predicted, _unit_rows(space.by_feature(gradients * space.spreads)))
    return sums.cpu().numpy()


def attributions_from(sums: Array, sigma: float, schema: Schema, min_count: int) -> Array:
    """What stands out from the noise, for the classes that are sure to have the minimum count."""
    features, values, counts = schema.features, sums[:, :-1], sums[:, -1:]
    varies = np.bincount(features.of_input, schema.spreads) > 0
    values = np.where(features.directed, values, values.clip(min=0))
    values = values * varies * (np.abs(values) > sigma)
    values = values * (counts - 3 * sigma >= COUNT * min_count)
    return np.asarray(values / np.maximum(np.abs(values).sum(axis=1, keepdims=True), 1e-12))


def _unit_rows(attributions: Tensor) -> Tensor:
    directions = torch.nn.functional.normalize(attributions.double().nan_to_num(0, 0, 0))
    return torch.nn.functional.pad(directions * (1 - COUNT**2) ** 0.5, (0, 1), value=COUNT)
