"""What each word does to a prediction."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from common.learning.classifier import Classifier
from common.learning.gradients import mean_gradient
from common.learning.layers import SparseLinear
from common.learning.probe import Probed
from common.learning.tensors import scipy_rows
from common.modalities.encoded import Encoded, blank_like
from common.modalities.schema import Schema
from common.modalities.table import features as dense
from common.modalities.table.features import in_parts as in_parts
from common.modalities.table.features import probes as probes
from common.record import Array

TOP_K = 1_024


def attribute(
    model: Classifier, rows: Encoded, schema: Schema, prior: Array | None
) -> sparse.csr_array:
    batch, columns, predicted = rows.inputs, schema.column_inputs, model.predict(rows.inputs)
    if _starts_sparse(model):
        found = _through_sparse_layer(model, batch, blank_like(batch, schema)[:columns], predicted)
        if not isinstance(model, Probed):
            return found
        of_vectors = model.probe_contributions(batch, predicted)[:, None]
    else:
        by_input = dense.integrated_gradients(model, batch, schema)
        if rows.named is None:
            return scipy_rows(by_input)
        found, of_vectors = scipy_rows(by_input[:, :columns]), by_input[:, columns:].sum(1, True)
    assert rows.named is not None
    words = scipy_rows(rows.named)[:, columns:]
    shares = _word_shares(words, predicted.cpu().numpy(), schema, prior)
    by_word = shares * of_vectors.abs().cpu().numpy()
    found.resize(len(batch), rows.named.shape[1])
    return found + sparse.hstack([sparse.csr_array((len(batch), columns)), by_word], format="csr")


def slopes(model: Classifier, batch: Tensor, schema: Schema) -> Tensor:
    if not _starts_sparse(model):
        return dense.slopes(model, batch, schema)
    centres, predicted = blank_like(batch, schema)[: schema.column_inputs], model.predict(batch)
    words = model.encoder.parts(batch)[0] if isinstance(model, Probed) else batch
    gradient, weight = _behind_sparse_layer(model, words, centres, predicted, dense.ROUGH_STEPS)
    return gradient @ weight.T


def _layers(model: Classifier) -> tuple[list[nn.Module], float]:
    """Those of the network, and its share of the logits."""
    if isinstance(model, Probed):
        return [*model.encoder.network.children(), model.head.network], float(model.head.shares[1])
    return [*model.encoder.children(), model.head], 1


def _starts_sparse(model: Classifier) -> bool:
    return isinstance(_layers(model)[0][0], SparseLinear)


def _behind_sparse_layer(
    model: Classifier, batch: Tensor, centres: Tensor, predicted: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """The first layer is linear, so the path can be followed behind it and the rows stay sparse.

    Returns the mean gradient there, and that layer's weights.
    """
    (first, *rest), share = _layers(model)
    assert isinstance(first, SparseLinear)
    weight = first.weight.detach()
    start = centres @ weight[: len(centres)] + first.bias
    return share * mean_gradient(
        nn.Sequential(*rest), start, first(batch), predicted, steps
    ), weight


def _through_sparse_layer(
    model: Classifier, batch: Tensor, centres: Tensor, predicted: Tensor
) -> sparse.csr_array:
    batch = model.encoder.parts(batch)[0] if isinstance(model, Probed) else batch
    gradient, weight = _behind_sparse_layer(model, batch, centres, predicted, dense.STEPS)
    row_of_entry = torch.repeat_interleave(batch.crow_indices().diff())
    of_entry = (weight[batch.col_indices()] * gradient[row_of_entry]).sum(1)
    found = scipy_rows(batch)
    found.data = found.data * of_entry.cpu().numpy()
    at_start = scipy_rows(centres * (gradient @ weight[: len(centres)].T))
    at_start.resize(found.shape)
    return found - at_start


def _word_shares(
    words: sparse.csr_array, predicted: Array, schema: Schema, prior: Array | None
) -> sparse.csr_array:
    """A pretrained encoder has no input for a word, so the prior shares out the text's part."""
    if prior is None:
        return words * 0
    count = words.shape[1]
    weights = prior[:, -count:] / np.maximum(schema.spreads[-count:], 1e-3)
    words.data = words.data * weights[np.repeat(predicted, np.diff(words.indptr)), words.indices]
    words.eliminate_zeros()
    return words / np.maximum(abs(words).sum(axis=1), 1e-12)[:, None]
