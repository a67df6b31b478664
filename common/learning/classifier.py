"""The task model, and its state as the two flat vectors that are exchanged."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from common.learning.layers import Penalised
from common.learning.weights import Weights


class Pace(NamedTuple):
    """How one parameter is trained, under a preconditioned recipe."""

    rate: float = 1.0  # times the learning rate
    decay: float = 0.0  # decoupled: times the rate, a step
    precision: float = 0.0  # of a Gaussian prior: an L2 penalty of this over the labels
    sparsity: float = 0.0  # an L1 penalty of this over the root of the labels
    restraint: float = 0.0  # more precision, times how far its member is memorising
    member: int = 0


class Classifier(nn.Module):
    """Its trainable parameters are views of `flat`, so that a step is a few vector operations."""

    def __init__(self, encoder: nn.Module, head: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head
        self.to(device).eval()
        self.trainable = [each for each in self.parameters() if each.requires_grad]
        self.flat = parameters_to_vector(self.trainable).detach()
        vector_to_parameters(self.flat, self.trainable)

    def forward(self, inputs: Tensor) -> Tensor:
        return cast(Tensor, self.head(self.encoder(inputs)))

    @torch.no_grad()
    def predict(self, batch: Tensor) -> Tensor:
        return self.forward(batch).argmax(1)

    def get_training_logits(self, batch: Tensor) -> Tensor:
        """Return [members, classes, rows]. Each member is trained by its own cross-entropy."""
        return cast(Tensor, self(batch).T[None])

    def gradient(
        self,
        batch: Tensor,
        labels: Tensor,
        offsets: Tensor | None = None,
    ) -> Tensor:
        """Return the gradient of the mean loss, laid out like `flat`.

        Args:
            batch: The rows' inputs.
            labels: [rows].
            offsets: Added to the logits of the first classes.
        """
        with mixed_precision(batch):
            logits = self.get_training_logits(batch).float()
        if offsets is not None:
            logits = logits + self._padded(offsets, logits.shape[1])[:, None]
        loss = summed_losses(logits.log_softmax(1), labels).sum() / len(labels)
        if isinstance(self.encoder, Penalised):
            loss = loss + self.encoder.penalty()
        parts = torch.autograd.grad(loss, self.trainable, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def weights(self) -> Weights:
        buffers = torch.cat([self.flat[:0], *(each.flatten() for each in self._untrained())])
        return Weights(parameters=self.flat.cpu().numpy().copy(), buffers=buffers.cpu().numpy())

    def load(self, weights: Weights) -> None:
        self.flat.copy_(torch.from_numpy(weights.parameters))
        start = 0
        for each in self._untrained():
            each.copy_(
                torch.from_numpy(weights.buffers[start : start + each.numel()]).view_as(each)
            )
            start += each.numel()

    def _untrained(self) -> list[Tensor]:
        state = [*self.parameters(), *self.buffers()]
        return [each for each in state if each.is_floating_point() and not each.requires_grad]

    @staticmethod
    def _padded(offsets: Tensor, classes: int) -> Tensor:
        return nn.functional.pad(offsets, (0, classes - len(offsets)))


class Blended(Classifier):
    """Its logits are a weighted sum of its members'. Their shares are its first buffer."""

    def by_kind(self, batch: Tensor) -> Tensor:
        """Logits [kinds of member, classes, rows]."""
        raise NotImplementedError

    @torch.no_grad()
    def log_chances(self, batch: Tensor, blends: Tensor) -> Tensor:
        """[blends, classes, rows], under each of the shares in `blends` [blends, kinds]."""
        return cast(Tensor, torch.tensordot(blends, self.by_kind(batch), 1).log_softmax(1))

    def losses(self, batch: Tensor, labels: Tensor, blends: Tensor) -> Tensor:
        """Return each row's log-loss under each blend, [blends, rows]."""
        return -self.log_chances(batch, blends).gather(1, labels.expand(len(blends), 1, -1))[:, 0]


def summed_losses(log_chances: Tensor, labels: Tensor) -> Tensor:
    """From [models, classes, rows] to [models]."""
    return -log_chances.gather(1, labels.expand(len(log_chances), 1, -1)).sum((1, 2))


def mixed_precision(batch: Tensor) -> AbstractContextManager[object]:
    """For images on a GPU that has bfloat16. The other networks are too small to gain."""
    if batch.is_cuda and batch.dim() == 4 and torch.cuda.is_bf16_supported(False):
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()
