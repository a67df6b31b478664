"""The default model for tables: an additive model, soft trees and small networks, blended.

Each member learns by a loss of its own. The trees are NODE's (Popov et al. 2020), and the others
see each number through a piecewise-linear code (Gorishniy et al. 2022). Inside, tensors are
[units, rows], so that every elementwise step runs along contiguous rows.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, glu

from common.learning.classifier import Blended, Pace

NETWORKS, UNITS, TREES = 2, 32, 32
DEPTH, TERMS = 3, 7  # of a tree: its splits, and their products
PIECE = 0.3  # the height of one piece of a number's code
RANK = 3.4  # the range of a standardised rank
SLOPE, SLOPE_SPREAD = 6.0, 0.8  # splits start with slopes of SLOPE * exp(-spread ... spread)
LEAF = 4.0
TREE_DROPOUT = 0.5

_TREES, _NETWORKS = 1, 2  # among the kinds of member
_NETWORK = Pace(0.7, decay=0.15, restraint=120, member=_NETWORKS)
_PACES = {
    "additive": Pace(precision=6),
    "additive_gate": Pace(2, precision=2),
    "gate": Pace(2, sparsity=0.07),
    "first": _NETWORK,
    "first_bias": Pace(),
    "second": _NETWORK,
    "second_bias": Pace(),
    "choice": Pace(10, restraint=2, member=_TREES),
    "threshold": Pace(2.5),
    "log_slope": Pace(0.5),
    "last": _NETWORK,
    "leaves": Pace(2.5, decay=0.045, precision=0.05, restraint=40, member=_TREES),
    "bias": Pace(2),
}


class Code(NamedTuple):
    """The part that learns nothing. It holds no buffers, since those are exchanged.

    Its features are the inputs, centred, and then the numbers' pieces. Each is a clamped line.
    """

    source: Tensor  # [features]: the input that each is of
    column: Tensor
    low: Tensor  # [features, 1]
    high: Tensor
    slope: Tensor
    origin: Tensor
    is_flag: Tensor  # [inputs, 1]
    rank_scale: Tensor

    @classmethod
    def of(
        cls, column: Tensor, knots: Mapping[int, Sequence[float]], mean: Tensor, unit: Tensor
    ) -> Code:
        """All by input. `knots` rise strictly, and `unit` is the gap between a flag's values."""
        pieces = [(at, *ends) for at, own in knots.items() for ends in pairwise(own)]
        at, low, high = torch.tensor(pieces).reshape(-1, 3).T
        counts = torch.bincount(at.long(), minlength=len(column))[:, None]
        source = torch.cat([torch.arange(len(column)), at.long()])
        slope, unbounded = torch.cat([1 / unit, PIECE / (high - low)]), torch.full_like(unit, 1e30)
        zero_at = torch.cat([mean, torch.zeros_like(low).clamp(low, high)])
        return cls(
            source=source,
            column=column[source],
            low=torch.cat([-unbounded, low])[:, None],
            high=torch.cat([unbounded, high])[:, None],
            slope=slope[:, None],
            origin=-(slope * zero_at)[:, None],
            is_flag=(counts == 0).float(),
            rank_scale=torch.where(counts == 0, 2.0, RANK / PIECE / counts),
        )

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """[features, rows], and each input's standardised rank, [inputs, rows]."""
        features = rows.T.contiguous().index_select(0, self.source)
        features.clamp_(self.low, self.high).mul_(self.slope).add_(self.origin)
        centred, pieces = features[: self.inputs], features[self.inputs :]
        ranks = (centred * self.is_flag).index_add_(0, self.source[self.inputs :], pieces)
        return features, ranks.mul_(self.rank_scale)

    @property
    def inputs(self) -> int:
        return len(self.is_flag)

    def by_input(self, of_features: Tensor, of_ranks: Tensor) -> Tensor:
        """From amounts in the shapes that it returns, to their sums [rows, inputs]."""
        return of_ranks.index_add(0, self.source, of_features).T


class Members(nn.Module):
    """The encoder: the additive model's logits, the trees' terms, and the networks' units."""

    def __init__(self, code: Code, classes: int) -> None:
        super().__init__()
        self.code, inputs = code, code.inputs
        columns, column = int(code.column.max()) + 1, code.column[:inputs]
        first = torch.randn(NETWORKS * UNITS, len(code.column)) * 2 / math.sqrt(columns)
        first[:, inputs:] *= 0.3
        slopes = torch.linspace(-SLOPE_SPREAD, SLOPE_SPREAD, TREES) + math.log(SLOPE)
        self.additive = nn.Parameter(torch.zeros(classes, len(code.column)))
        self.additive_gate = nn.Parameter(torch.ones(columns))
        self.gate = nn.Parameter(torch.ones(columns))
        self.first = nn.Parameter(first)
        self.first_bias = nn.Parameter(0.3 * torch.randn(len(first), 1))
        self.second = nn.Parameter(torch.randn(NETWORKS, 2 * UNITS, UNITS) * 0.7 / UNITS**0.5)
        self.second_bias = nn.Parameter(torch.zeros(NETWORKS, 2 * UNITS, 1))
        # Of a column with many categories, each starts less likely to be split on.
        crowding = column.bincount()[column].log() / 2
        self.choice = nn.Parameter(torch.randn(DEPTH * TREES, inputs) - crowding)
        self.threshold = nn.Parameter(0.5 * torch.randn(DEPTH * TREES, 1))
        self.log_slope = nn.Parameter(slopes.repeat(DEPTH)[:, None])

    def move_code(self, device: torch.device) -> None:
        self.code = Code._make(each.to(device) for each in self.code)

    def parts(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[classes, rows], [TERMS * TREES, rows] and [NETWORKS, UNITS, rows]."""
        return self.parts_of_code(*self.code(rows))

    def parts_of_code(self, features: Tensor, ranks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        column = self.code.column
        additive = (self.additive * self.additive_gate.index_select(0, column)) @ features
        first = self.first * self.gate.index_select(0, column)
        units = gelu(torch.addmm(self.first_bias, first, features)).view(NETWORKS, UNITS, -1)
        units = units + glu(torch.baddbmm(self.second_bias, self.second, units), 1)
        slope = self.log_slope.exp() / 2  # tanh(x / 2) is 2 sigmoid(x) - 1
        splits = torch.addmm(self.threshold * slope, self.choice.softmax(1) * slope, ranks)
        a, b, c = splits.tanh().view(DEPTH, TREES, -1).unbind()
        # These products span the eight leaves of an oblivious tree, less a constant.
        return additive, torch.cat([a, b, c, ab := a * b, a * c, b * c, ab * c]), units

    def forward(self, rows: Tensor) -> Tensor:
        additive, terms, units = self.parts(rows)
        return torch.cat([additive, terms, units.flatten(0, 1)]).T


class Blend(nn.Module):
    """The head. The coordinator sets `shares`, from each kind of member's loss on new labels."""

    shares: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.last = nn.Parameter(torch.randn(NETWORKS, classes, UNITS) * 0.3 / UNITS**0.5)
        self.leaves = nn.Parameter(0.02 * torch.randn(classes, TERMS * TREES))
        self.bias = nn.Parameter(torch.zeros(2 + NETWORKS, classes, 1))
        self.register_buffer("shares", torch.full((3,), 1 / 3))

    def by_member(self, additive: Tensor, terms: Tensor, units: Tensor) -> Tensor:
        """Logits [2 + NETWORKS, classes, rows]."""
        if self.training:
            kept = torch.rand_like(terms[:TREES]).ge_(TREE_DROPOUT).div_(1 - TREE_DROPOUT)
            terms = (terms.view(TERMS, TREES, -1) * kept).flatten(0, 1)
        trees = self.leaves * (LEAF / TREES) @ terms
        return torch.cat([additive[None], trees[None], self.last @ units]) + self.bias

    def by_kind(self, additive: Tensor, terms: Tensor, units: Tensor) -> Tensor:
        """Logits [(additive, trees, networks), classes, rows]."""
        each = self.by_member(additive, terms, units)
        return torch.cat([each[:2], each[2:].mean(0, keepdim=True)])

    def blended(self, *parts: Tensor) -> Tensor:
        """Logits [rows, classes]."""
        return cast(Tensor, torch.tensordot(self.shares, self.by_kind(*parts), 1).T)

    def forward(self, latent: Tensor) -> Tensor:
        additive, terms, units = latent.T.split([len(self.leaves), TERMS * TREES, NETWORKS * UNITS])
        return self.blended(additive, terms, units.unflatten(0, (NETWORKS, UNITS)))


class Ensemble(Blended):
    encoder: Members
    head: Blend

    def __init__(self, encoder: Members, head: Blend, device: torch.device) -> None:
        super().__init__(encoder, head, device)
        encoder.move_code(device)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.of_code(*self.encoder.code(inputs))  # without a copy for the latent

    def of_code(self, features: Tensor, ranks: Tensor) -> Tensor:
        return self.head.blended(*self.encoder.parts_of_code(features, ranks))

    @cached_property
    def paces(self) -> Tensor:
        own = torch.tensor([_PACES[name.partition(".")[2]] for name, _ in self.named_parameters()])
        sizes = torch.tensor([each.numel() for each in self.trainable])
        return own.repeat_interleave(sizes, 0).T.contiguous().to(self.flat.device)

    def get_training_logits(self, batch: Tensor) -> Tensor:
        return self.head.by_member(*self.encoder.parts(batch))

    def by_kind(self, batch: Tensor) -> Tensor:
        return self.head.by_kind(*self.encoder.parts(batch))
