"""What each column does to a prediction."""

from collections.abc import Iterator

import torch
from scipy import sparse
from torch import Tensor

from common.data.dataset import Table
from common.learning.classifier import Classifier
from common.learning.ensemble import Ensemble
from common.learning.gradients import integral_over_code, mean_gradient
from common.learning.tensors import scipy_rows
from common.modalities.embedding import Embedder
from common.modalities.encoded import Encoded, blank_like, encode
from common.modalities.schema import Schema
from common.record import Array

TOP_K = 128
STEPS, ROUGH_STEPS = 32, 4
STEPS_OVER_CODE = 12


def in_parts(
    model: Classifier, table: Table, schema: Schema, embed: Embedder | None
) -> Iterator[Encoded]:
    yield encode(table, schema, embed)


def attribute(
    model: Classifier, rows: Encoded, schema: Schema, prior: Array | None
) -> sparse.csr_array:
    return scipy_rows(integrated_gradients(model, rows.inputs, schema))


def slopes(model: Classifier, batch: Tensor, schema: Schema) -> Tensor:
    start, predicted = blank_like(batch, schema), model.predict(batch)
    return mean_gradient(model, start, batch.to_dense(), predicted, ROUGH_STEPS)


def probes(schema: Schema, device: torch.device) -> None:
    return None


def integrated_gradients(model: Classifier, batch: Tensor, schema: Schema) -> Tensor:
    """Dense [rows, inputs]."""
    start, predicted, batch = blank_like(batch, schema), model.predict(batch), batch.to_dense()
    if isinstance(model, Ensemble):
        code = model.encoder.code
        path = start, batch, predicted, STEPS_OVER_CODE
        return code.by_input(*integral_over_code(code.__call__, model.of_code, *path))
    return (batch - start) * mean_gradient(model, start, batch, predicted, STEPS)
