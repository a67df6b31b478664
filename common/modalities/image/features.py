"""What each patch does to a prediction."""

from collections.abc import Iterator
from itertools import batched

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import interpolate

from common.data.dataset import Table
from common.learning.classifier import Classifier
from common.learning.gradients import mean_gradient
from common.learning.tensors import scipy_rows
from common.modalities.embedding import Embedder
from common.modalities.encoded import Encoded, blank_like
from common.modalities.image.embedding import ImageEmbedder
from common.modalities.image.encoding import with_vectors
from common.modalities.image.network import ChannelsLast
from common.modalities.schema import Pretrained, Schema
from common.record import Array

TOP_K = 384
STEPS = 16
PROBES = 384
IMAGES_TRACED = 64  # at once, since each keeps megabytes of activations


def in_parts(
    model: Classifier, table: Table, schema: Schema, embed: Embedder | None
) -> Iterator[Encoded]:
    if not (schema.encoder and isinstance(embed, ImageEmbedder)):
        yield with_vectors(table, schema, None)
        return
    rows = embed.progress(range(len(table)), len(table))
    for some in batched(rows, IMAGES_TRACED, strict=False):
        part = table.take(np.array(some))
        vectors, locate = embed.traced(list(part["image"]), schema)
        encoded = with_vectors(part, schema, vectors)
        slopes = _vector_slopes(model, encoded.inputs, vectors, schema.encoder)
        yield encoded._replace(heat=locate(slopes))


def attribute(
    model: Classifier, rows: Encoded, schema: Schema, prior: Array | None
) -> sparse.csr_array:
    batch, predicted = rows.inputs, model.predict(rows.inputs)
    if batch.dim() == 4:
        return scipy_rows(_by_patch(batch * _gradient(model, batch, STEPS), schema))
    start, steps = blank_like(batch, schema), STEPS // 2
    gradient = mean_gradient(model, start, batch, predicted, steps)
    found = _by_input((batch - start) * gradient, schema)
    if rows.heat is not None:
        found[:, schema.column_inputs :] += rows.heat
    return scipy_rows(found)


def slopes(model: Classifier, batch: Tensor, schema: Schema) -> Tensor:
    if batch.dim() == 4:
        return _by_patch(_gradient(model, batch, steps=1), schema)
    start, predicted = blank_like(batch, schema), model.predict(batch)
    return _by_input(mean_gradient(model, start, batch, predicted, steps=1), schema)


def probes(schema: Schema, device: torch.device) -> tuple[Tensor, Tensor] | None:
    """Images drawn around the federation's mean one, since a site with two digits would learn
    nothing of the rest."""
    if not schema.image or len(schema.model_shape) == 1:
        return None
    image, (centres, spreads) = schema.image, torch.tensor([schema.centres, schema.spreads])
    draws = torch.randn(PROBES, len(spreads), generator=torch.Generator().manual_seed(0))
    patches = (centres + spreads * draws / 2).clamp(0, 1).to(device)
    grey = interpolate(patches.unflatten(1, (1, image.patches_a_side, -1)), image.side)
    return (grey * 255).round().byte().expand(-1, image.channels, -1, -1), patches


def _gradient(model: Classifier, batch: Tensor, steps: int) -> Tensor:
    """The mean gradient from a black image to each of `batch`.

    A line stays one behind a convolution, so the first, which costs most, is crossed once.
    """
    black, predicted = torch.zeros_like(batch[:1]), model.predict(batch)
    if not isinstance(model.encoder, ChannelsLast):
        return mean_gradient(model, black, batch, predicted, steps)
    first, behind = model.encoder[:1], nn.Sequential(model.encoder[1:], model.head)
    end = first(batch := batch.detach().requires_grad_())
    gradient = mean_gradient(behind, first(black), end, predicted, steps)
    return torch.autograd.grad((end * gradient).sum(), batch)[0]


def _by_input(values: Tensor, schema: Schema) -> Tensor:
    """Of the columns and the patches, for rows that are no plain images."""
    assert schema.image
    image, first = schema.image, schema.column_inputs
    patches = values.new_zeros(len(values), image.patches_a_side**2)
    if schema.takes_features:
        pixels = values[:, first : first + image.channels * image.side**2]
        patches = _by_patch(pixels.unflatten(1, (image.channels, image.side, -1)), schema)
    return torch.cat([values[:, :first], patches], 1)


def _vector_slopes(model: Classifier, batch: Tensor, vectors: Array, encoder: Pretrained) -> Tensor:
    """Of the predicted logit, in the encoder's own vectors."""
    batch = batch.float()
    slopes = mean_gradient(model, batch, batch, model.predict(batch), steps=1)[:, -encoder.width :]
    if not encoder.centre:
        return slopes
    unit, scale = batch[:, -encoder.width :], torch.tensor(encoder.scale)
    own = (torch.from_numpy(vectors) - torch.tensor(encoder.centre)) / scale
    along = unit * (unit * slopes).mean(1, keepdim=True)  # which setting its length takes away
    return (slopes - along) / scale / own.square().mean(1, keepdim=True).sqrt()


def _by_patch(values: Tensor, schema: Schema) -> Tensor:
    assert schema.image
    side = schema.image.patches_a_side
    means = nn.functional.adaptive_avg_pool2d(values.sum(1), side).flatten(1)
    return means * (schema.image.side / side) ** 2
