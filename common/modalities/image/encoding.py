"""Images as bytes of one size, or as rows of columns, pixels and a pretrained encoder's vector."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from common.data.dataset import Table
from common.learning.tensors import chunks
from common.modalities.embedding import Embedder
from common.modalities.encoded import Encoded
from common.modalities.image.embedding import ImageEmbedder
from common.modalities.image.pictures import pixels_of
from common.modalities.protocol import Finding
from common.modalities.schema import Schema
from common.modalities.shift import FEW_ROWS, significant
from common.modalities.table.encoding import encode_columns
from common.modalities.table.shift import column_shifts
from common.record import Array

ROWS_AT_ONCE = 4_096
FAR_IMAGE, ODD_IMAGE = 9, 3  # times the training images' mean squared distance from their mean


def embedder(name: str, device: torch.device, cache: Path | None) -> Embedder:
    return ImageEmbedder(name, device, cache)


def encode(table: Table, schema: Schema, embed: Embedder | None) -> Encoded:
    return with_vectors(table, schema, embed.vectors(table, schema) if embed else None)


def with_vectors(table: Table, schema: Schema, vectors: Array | None) -> Encoded:
    shape = schema.image
    assert shape
    if not schema.takes_features:  # Then pixels only serve explanations.
        shape = shape.model_copy(update={"side": shape.patches_a_side, "channels": 1})
    stacked = np.empty((len(table), shape.side, shape.side, shape.channels), np.uint8)
    for row, picture in enumerate(table["image"]):
        stacked[row] = pixels_of(picture, shape)
    pixels = torch.from_numpy(stacked).permute(0, 3, 1, 2)
    if len(schema.model_shape) > 1:
        return Encoded(pixels)
    if schema.encoder and vectors is None:
        return Encoded(torch.from_numpy(encode_columns(table, schema)), pixels)
    inputs = torch.empty(len(table), *schema.model_shape, dtype=torch.half)
    columns = schema.column_inputs
    inputs[:, :columns] = torch.from_numpy(encode_columns(table, schema))
    for start in range(0, len(table), ROWS_AT_ONCE):
        some = slice(start, start + ROWS_AT_ONCE)
        parts = [pixels[some].flatten(1) / 255] * schema.takes_features
        if schema.encoder and vectors is not None:
            parts.append(torch.from_numpy(schema.encoder.standardised(vectors[some])))
        inputs[some, columns:] = torch.cat(parts, 1)
    return Encoded(inputs, pixels)


def shifts(table: Table, encoded: Encoded, schema: Schema) -> Iterator[Finding]:
    assert schema.image
    yield from column_shifts(table, schema)
    unfit = np.array([each.is_on_another_scale(schema.image) for each in table["image"]])
    warning = "the pixel values are on another scale than in training. Check the bit depth."
    yield Finding(unfit, "pixel values are on another scale", warning)
    first = schema.column_inputs
    if usual := float(np.square(schema.spreads[first:]).sum()):
        centres, everything = torch.tensor(schema.centres), torch.arange(len(table))
        parts = (encoded.readable(part, schema) for part in chunks(encoded.inputs, everything))
        squares = [(part - centres)[:, first:].square().sum(1) for part in parts]
        distances = torch.cat(squares).numpy() / usual
        # By Markov's inequality, at most a third of the training images are odd.
        shifted = significant(distances > ODD_IMAGE, 0.4)
        rows = distances > (ODD_IMAGE if shifted else FAR_IMAGE)
        warning = "the image is unlike the training images. Check its brightness and its framing."
        yield Finding(
            rows, "unlike the training images", warning if rows.mean() > FEW_ROWS else None
        )
