"""Distances between rows, for batches that are varied."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import normalize

from common.learning.inference import margins
from common.learning.tensors import sample
from common.strategies.protocol import Pool

DIMENSIONS = 128
ROWS_COVERED = 1_000
NEAR = 0.05  # of the usual distance between two rows
BLOCK, MOST_BLOCKS = 256, 64


def coordinates(pool: Pool, rows: Tensor) -> Tensor:
    """[rows, at most DIMENSIONS]. Wider rows are projected at random, which keeps distances."""
    width = pool.inputs.shape[1:].numel()
    if width <= DIMENSIONS and pool.inputs.layout == torch.strided:
        return pool.scores(lambda batch: batch.flatten(1), rows)
    projection = _projection(width, rows.device)
    return pool.scores(lambda batch: batch.flatten(1) @ projection, rows)


@lru_cache(1)
def _projection(width: int, device: torch.device) -> Tensor:
    fixed = torch.Generator().manual_seed(0)
    return torch.randn(width, DIMENSIONS // 2, generator=fixed).to(device)


def spread_out(points: Tensor, count: int) -> Tensor:
    """k-means++ seeding: the positions of `count` different points."""
    points = points.cpu()
    chosen: list[int] = []
    squared = torch.ones(len(points))
    for _ in range(count):
        chances = squared + 1e-12
        chances[chosen] = 0
        chosen.append(int(torch.multinomial(chances, 1)))
        to_new = (points - points[chosen[-1]]).square().sum(1)
        squared = to_new if len(chosen) == 1 else torch.minimum(squared, to_new)
    return torch.tensor(chosen)


def typical(pool: Pool, vectors: Callable[[Tensor], Tensor], count: int) -> Tensor:
    """Each stands for most doubtful rows that no label does yet: greedy facility location."""
    rows = sample(pool.candidates, max(ROWS_COVERED, count))
    points = normalize(pool.scores(vectors, torch.cat([rows, sample(pool.labelled, ROWS_COVERED)])))
    alike = (points @ points[: len(rows)].T).clamp_(min=0).square_()
    alike, of_labels = alike[: len(rows)].fill_diagonal_(0), alike[len(rows) :]
    covered = of_labels.amax(0) if len(of_labels) else alike.new_zeros(len(rows))
    weights = torch.ones_like(covered)
    if pool.ask.model_is_trained:
        weights = (1 - margins(pool.logits[rows]).argsort().argsort() / len(rows)) ** 3
    chosen: list[int] = []
    for _ in range(count):
        gains = (alike - covered).clamp_(min=0) @ weights
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covered = torch.maximum(covered, alike[best])
        covered[best] = 1
    return rows[chosen]


def without_near_copies(pool: Pool, ranks: Tensor, at_least: int, at_most: int) -> Tensor:
    """The candidates of lowest rank that are no near-copy of an earlier one or of a labelled row.

    Copies are let in only to reach `at_least` rows.
    """
    looked_at = min(len(ranks), max(BLOCK * MOST_BLOCKS, at_most))
    ordered = pool.candidates[ranks.topk(looked_at, largest=False).indices]
    usual = coordinates(pool, sample(pool.candidates, BLOCK))
    radius = NEAR * (2 * usual.var(0, correction=0).sum()).sqrt()
    seen = coordinates(pool, sample(pool.labelled, 16 * BLOCK))
    kept = ordered[:0]
    for block in ordered.split(BLOCK):
        points = coordinates(pool, block)
        copies_earlier = (torch.cdist(points, points) <= radius).tril(-1).any(1)
        fresh = ~copies_earlier & (torch.cdist(points, seen) > radius).all(1)
        kept, seen = torch.cat([kept, block[fresh]]), torch.cat([seen, points[fresh]])
        if len(kept) >= at_most:
            return kept[:at_most]
    return torch.cat([kept, ordered[~torch.isin(ordered, kept)][: max(0, at_least - len(kept))]])
