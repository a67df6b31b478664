"""Rows as tensors, under the agreed schema."""

from typing import NamedTuple

import torch
from torch import Tensor

from common.data.dataset import Table
from common.learning.classifier import Classifier
from common.learning.inference import logits_of
from common.learning.surrogates import Examples
from common.learning.tensors import placed, take
from common.modalities import modality_of
from common.modalities.embedding import Embedder
from common.modalities.schema import Schema


class Encoded(NamedTuple):
    inputs: Tensor  # for the task model: dense, CSR, or uint8 images [rows, channels, side, side]
    named: Tensor | None = None  # the words or pixels that explanations speak of, if others
    heat: Tensor | None = None  # what each patch does through an encoder, where that was traced

    def on(self, device: torch.device) -> Encoded:
        return Encoded(*(None if each is None else placed(each, device) for each in self))  # type: ignore[arg-type]

    def take(self, rows: Tensor) -> Encoded:
        return Encoded(*(None if each is None else take(each, rows) for each in self))  # type: ignore[arg-type]

    def readable(self, rows: Tensor, schema: Schema) -> Tensor:
        """[rows, inputs], in the layout of `Schema.features`."""
        chosen = take(self.inputs if self.named is None else self.named, rows)
        if not (side := schema.features.grid):
            return chosen
        grey = chosen.mean(dim=1, keepdim=True)
        patches = torch.nn.functional.adaptive_avg_pool2d(grey, side).flatten(1)
        if not schema.columns:
            return patches
        return torch.cat([take(self.inputs[:, : schema.column_inputs], rows), patches], 1)


def encode(table: Table, schema: Schema, embed: Embedder | None) -> Encoded:
    """Without the schema's encoder, the rows are `readable` but of no use to the model."""
    return modality_of(schema).encoding.encode(table, schema, embed)


def blank_like(batch: Tensor, schema: Schema) -> Tensor:
    """`Schema.blank`, in the shape of one of these rows."""
    shape = batch.shape[1:]
    return torch.from_numpy(schema.blank(shape.numel())).view(shape).to(batch.device)


def partly_hidden(
    model: Classifier, images: Tensor, schema: Schema, draws: torch.Generator
) -> Examples:
    """Each image with a random share of its patches blacked out."""
    side, every = schema.features.grid, torch.arange(len(images), device=images.device)
    assert side
    shares = torch.rand(len(images), 1, 1, 1, generator=draws)
    kept = torch.rand(len(images), 1, side, side, generator=draws) < shares
    images = images * torch.nn.functional.interpolate(kept.to(images), images.shape[-1])
    return Examples(Encoded(images).readable(every, schema), logits_of(model, images, every))
