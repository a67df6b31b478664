"""The default model over a pretrained encoder: a linear probe, blended with a trained network.

The coordinator fits the probe from noisy sums (`residual_probe`); `fit_probe` is for a site alone.
The network learns what the encoder misses: from words, from a small image's pixels, or else from
the vectors, and always from the columns.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from common.learning.classifier import Blended
from common.learning.tensors import split_off
from common.record import Array

SHRINKAGE = 0.6  # added to the scatter within classes, as a share of one vector's squared length
NAME_WEIGHT = 1.5  # in rows
CLASS_SHARE_WEIGHT = 0.3  # Chosen labels say only a little of how common a class is.
UNSEEN = -10.0  # the logit of a class with neither a row nor a name
FIRST_SHARES = (0.9, 0.4)  # until new labels have been predicted


def fit_probe(products: Array, sums: Array, counts: Array, names: Array) -> tuple[Array, Array]:
    """Weights [classes, width] and biases, by shrunk linear discriminant analysis.

    `products` is X'X. The others are by class: its rows' sum and count, and its name's vector.
    """
    named, (classes, width) = NAME_WEIGHT * names.any(axis=1), sums.shape
    products, sums, counts = (
        products + (names.T * named) @ names,
        sums + names * named[:, None],
        counts + named,
    )
    seen = counts > 0.5
    means = sums / np.maximum(counts, 0.5)[:, None]
    scatter = products - means.T @ sums + SHRINKAGE * width * np.eye(width)
    weights = np.linalg.solve(scatter, means.T).T
    biases = -(weights * means).sum(axis=1) / 2
    # With fewer rows than dimensions the logits' scale means nothing, so it is set: by how far a
    # class's mean row favours that class.
    logits = (means @ weights.T + biases)[seen][:, seen]
    gaps = (seen.sum() * logits.diagonal() - logits.sum(axis=1)) / max(seen.sum() - 1, 1)
    gap = np.average(gaps, weights=counts[seen])
    scale = 2.5 * (1 + np.log(classes)) / gap if gap > 1e-9 else 0
    biases = scale * biases + CLASS_SHARE_WEIGHT * np.log(np.maximum(counts, 0.5))
    return scale * weights, np.where(seen, biases, biases[seen].min() + UNSEEN)


class WithVectors(nn.Module):
    """The encoder: the network's latent code, and then the vectors as they are."""

    def __init__(self, network: nn.Module, width: int, *, takes_vectors: bool) -> None:
        super().__init__()
        self.network, self.width, self.takes_vectors = network, width, takes_vectors

    def parts(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The network's inputs, and the vectors."""
        others, vectors = split_off(rows, self.width)
        return rows if self.takes_vectors else others, vectors

    def forward(self, rows: Tensor) -> Tensor:
        own, vectors = self.parts(rows)
        return torch.cat([self.network(own), vectors], 1)


class ProbeBlend(nn.Module):
    """The head. The coordinator sets its buffers, which lie in this order."""

    shares: Tensor  # of the probe and the network
    weight: Tensor
    bias: Tensor

    def __init__(self, network: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("shares", torch.tensor(FIRST_SHARES))
        self.register_buffer("weight", torch.zeros(classes, width))
        self.register_buffer("bias", torch.zeros(classes))

    def by_kind(self, latent: Tensor) -> Tensor:
        """Logits [(probe, network), rows, classes]."""
        code, vectors = split_off(latent, self.weight.shape[1])
        return torch.stack([torch.addmm(self.bias, vectors, self.weight.T), self.network(code)])

    def forward(self, latent: Tensor) -> Tensor:
        return cast(Tensor, torch.tensordot(self.shares, self.by_kind(latent), 1))


class Probed(Blended):
    encoder: WithVectors
    head: ProbeBlend

    def vectors(self, batch: Tensor) -> Tensor:
        return self.encoder.parts(batch)[1]

    def by_kind(self, batch: Tensor) -> Tensor:
        return self.head.by_kind(self.encoder(batch)).mT

    def probe_contributions(self, batch: Tensor, predicted: Tensor) -> Tensor:
        """[rows]: how far the vector moves the predicted logit, against the others' mean."""
        logits, classes = self.vectors(batch) @ self.head.weight.T, len(self.head.bias)
        own = logits.gather(1, predicted[:, None])[:, 0]
        return self.head.shares[0] * (classes * own - logits.sum(1)) / (classes - 1)

    def get_training_logits(self, batch: Tensor) -> Tensor:
        """Only the network's: the coordinator fits the probe."""
        logits = self.head.network(self.encoder.network(self.encoder.parts(batch)[0]))
        return cast(Tensor, logits.T[None])
