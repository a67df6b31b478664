"""Columns as a model's inputs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from common.data.dataset import Table
from common.errors import SiteError
from common.modalities.embedding import Embedder
from common.modalities.encoded import Encoded
from common.modalities.protocol import Finding
from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.modalities.table.shift import column_shifts
from common.modalities.table.values import as_numbers, category_numbers, numbers_in_text
from common.record import Array

MOST_DEVIATIONS = 1e3


def encode(table: Table, schema: Schema, embed: Embedder | None) -> Encoded:
    return Encoded(torch.from_numpy(encode_columns(table, schema)))


def shifts(table: Table, encoded: Encoded, schema: Schema) -> Iterator[Finding]:
    return column_shifts(table, schema)


def encode_columns(table: Table, schema: Schema) -> Array:
    inputs, start = torch.empty(len(table), schema.column_inputs), 0
    # A few columns at a time, since one alone would touch a cache line in every row.
    for first in range(0, len(schema.columns), 8):
        few = schema.columns[first : first + 8]
        block = np.concatenate([_encoded(table, each) for each in few])
        inputs[:, start : start + len(block)] = torch.from_numpy(block).T
        start += len(block)
    return inputs.numpy()


def _encoded(table: Table, agreed: NumberColumn | CategoryColumn) -> Array:
    """[inputs, rows]."""
    if (cells := table.column(agreed.name)) is None:
        text = f"The column '{agreed.name}', which the other sites have, is missing."
        raise SiteError("missing-column", text, agreed.name)
    block, missing = np.zeros((agreed.width, len(table)), np.float32), cells.isna().to_numpy()
    if agreed.marks_missing:
        block[-1] = missing
    if missing.all():
        return block
    if isinstance(agreed, NumberColumn):
        block[0] = np.where(missing, 0, _standardised(cells, agreed))
    else:
        categories = category_numbers(cells, agreed)
        known = np.flatnonzero(categories >= 0)
        block[categories[known], known] = 1
    return block


def _standardised(cells: pd.Series, agreed: NumberColumn) -> Array:
    is_date = cells.dtype.kind == "M"
    is_number = cells.dtype.kind == "f" or (not is_date and numbers_in_text(cells) is not None)
    if not (is_date if agreed.kind == "date" else is_number):
        text = (
            f"The column '{agreed.name}' holds {agreed.kind}s at the other sites, "
            f"but values such as '{cells.dropna().iloc[0]}' here."
        )
        raise SiteError("wrong-kind", text, agreed.name)
    numbers = as_numbers(cells).clip(*agreed.bounds) if agreed.bounded else as_numbers(cells)
    deviations = ((numbers - agreed.mean) / agreed.scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
    # Linear near the mean and logarithmic far from it, so that long tails do not rule a step.
    return np.asarray(np.arcsinh(deviations, dtype=np.float32))
