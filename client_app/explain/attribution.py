"""Why the model says what it says about a row: integrated gradients, summed by feature."""

from collections.abc import Iterator
from functools import cache
from itertools import islice

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from common.data.dataset import Table
from common.learning.classifier import Classifier
from common.learning.inference import logits_of
from common.learning.tensors import chunks
from common.modalities import modality_of
from common.modalities.embedding import Embedder
from common.modalities.encoded import Encoded
from common.modalities.image.heat_map import by_region
from common.modalities.schema import Schema
from common.modalities.table.display import cell_text
from common.modalities.table.levels import MISSING
from common.record import Array


@torch.enable_grad()  # a caller may have turned gradients off
def explained(
    model: Classifier, table: Table, schema: Schema, embed: Embedder | None, prior: Array | None
) -> tuple[Encoded, sparse.csr_array]:
    """The rows as `encode` gives them, and their `contributions`: of two classes, all towards the
    positive one."""
    parts, found = list[Encoded](), []
    for part in modality_of(schema).features.in_parts(model, table, schema, embed):
        found.append(contributions(model, part, torch.arange(len(part.inputs)), schema, prior))
        parts.append(part._replace(heat=None))
    if len(parts) > 1:
        inputs, named, _ = zip(*parts, strict=True)
        parts = [Encoded(torch.cat(inputs), torch.cat(named))]
    every = sparse.vstack(found, format="csr")
    if (positive := schema.positive_class) is not None:
        predicted = logits_of(model, parts[0].inputs, torch.arange(len(table))).argmax(1).numpy()
        every.data *= np.repeat(np.where(predicted == positive, 1, -1), np.diff(every.indptr))
    return parts[0], every


def contributions(
    model: Classifier, encoded: Encoded, rows: Tensor, schema: Schema, prior: Array | None
) -> sparse.csr_array:
    """[rows, features]: how far each feature moves a row's logit for its predicted class.

    The starting point is the federation's mean for columns, no words, and a black image.
    """
    of_input = schema.features.of_input
    grouping = sparse.csr_array((np.ones(len(of_input), "f"), (np.arange(len(of_input)), of_input)))
    attribute = modality_of(schema).features.attribute
    parts = [
        attribute(model, encoded.take(chunk), schema, prior) @ grouping
        for chunk in chunks(encoded.inputs, rows)
    ]
    return sparse.vstack(parts, format="csr")


def strongest(
    found: sparse.csr_array, names: list[str], table: Table, schema: Schema, count: int = 5
) -> Iterator[list[tuple[str, float]]]:
    """For each row, its largest contributions. A column is named with the row's value."""
    cells = [str(table.own_name(column.name)) for column in schema.columns]
    values = cache(lambda at: table[cells[at]].tolist())

    def named(row: int, at: int) -> str:
        return (
            f"{names[at]} {cell_text(values(at)[row]) or MISSING}" if at < len(cells) else names[at]
        )

    lengths = np.diff(found.indptr)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    # One key sorts many times faster than two, and a positive float's bits keep its order.
    order = np.argsort((rows << 32) - np.abs(found.data.astype("f")).view("i4"), kind="stable")
    top = order[np.arange(len(rows)) - found.indptr[rows] < count]
    names_of_top = map(named, rows[top].tolist(), found.indices[top].tolist(), strict=True)
    entries = zip(names_of_top, found.data[top].tolist(), strict=True)
    for length in np.minimum(lengths, count).tolist():
        yield list(islice(entries, length))


def in_words(found: sparse.csr_array, table: Table, schema: Schema) -> Iterator[str]:
    """Such as `potassium 6.8 (+1.90); age 71 (+0.42)`."""
    for top in strongest(*by_region(found, schema), table, schema):
        yield "; ".join(f"{feature} ({amount:+.2f})" for feature, amount in top)
