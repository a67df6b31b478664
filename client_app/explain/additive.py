"""xFedAlign's surrogate for a table: additive over each column's levels, with a few pairs.

It is fitted to the model's logits on the site's rows, and on copies in which some columns are drawn
anew from the federation's shares. Those teach it what each column does by itself, also at values
and for classes that the site lacks. The KL and the JSD are taken to second order, so that both the
fit and the alignment are least squares.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.special import softmax

from client_app.explain.surrogate import TEMPERATURE
from common.learning.classifier import Classifier
from common.learning.inference import logits_of
from common.modalities.schema import Schema
from common.modalities.table.effects import MOST_PAIRS, Effects
from common.modalities.table.levels import GROUPS, Levels
from common.record import Array

COPIES_A_LEVEL, MOST_COPIES = 2, 8_192
ALIGNING_STEPS, MOST_FACTOR = 4, 3
STEPS = 12  # of conjugate gradients
RIDGE = 0.5  # in rows
LEAST_WEIGHT = 0.02  # of a row that the model is sure of
PAIRED = 64  # columns at most, among which pairs are looked for
PAIR_SHARE = 0.015  # of the logits' variance, that a pair must explain


class Additive(NamedTuple):
    effects: Effects
    bias: Array  # [classes]
    stiffness: float  # the KL's curvature in the logits

    def logits(self, places: Array, levels: Levels) -> Array:
        """[rows, classes]."""
        return np.asarray(self.effects.by_column(places, levels).sum(axis=2).T + self.bias)

    def influences(self, places: Array, redrawn: Array, levels: Levels) -> Array:
        """[classes, rows, columns]: how far a class's probability moves if a cell is redrawn."""
        logits, moves = (
            self.logits(places, levels).T[..., None],
            self.effects.moves(places, redrawn, levels),
        )
        return np.asarray(np.abs(softmax(logits + moves, axis=0) - softmax(logits, axis=0)))

    def shares(self, places: Array, redrawn: Array, levels: Levels) -> Array:
        """[classes, columns]: the mean influences, as shares of 1."""
        return shares_of(self.influences(places, redrawn, levels).mean(axis=1))

    def aligned(
        self, prior: Array, alignment: float, places: Array, redrawn: Array, levels: Levels
    ) -> Additive:
        """With each column scaled to minimise T^2 KL + alignment * JSD(shares || prior)."""
        own, wanted = self.shares(places, redrawn, levels), np.abs(prior)
        stiffness = self.stiffness * self.effects.sizes(levels).sum(axis=1, keepdims=True) ** 2
        pull = alignment * prior.any(axis=1, keepdims=True) / (2 * (own + wanted) + 1e-9)
        goal, factors = own + (wanted - own) * pull / (pull + stiffness + 1e-9), np.ones_like(own)
        best, stride = self, 1.0
        for _ in range(ALIGNING_STEPS):  # Where the model is sure, a larger effect may sway less.
            tried = factors * ((goal + 1e-6) / (own + 1e-6)) ** stride
            tried = tried.clip(1 / MOST_FACTOR, MOST_FACTOR)
            scaled = self._replace(effects=self.effects.scaled(tried, levels))
            shares = scaled.shares(places, redrawn, levels)
            if _gap(shares, goal) < _gap(own, goal):
                best, factors, own = scaled, tried, shares
            else:
                stride /= 2
        return best


def _gap(shares: Array, others: Array) -> float:
    """Hellinger's, which is the JSD to second order."""
    return float(np.square(np.sqrt(shares) - np.sqrt(others)).sum())


def shares_of(influences: Array) -> Array:
    return np.asarray(influences / (influences.sum(axis=-1, keepdims=True) + 1e-30))


def fit_additive(
    model: Classifier,
    own: Array | None,
    copies: int,
    schema: Schema,
    levels: Levels,
    random: np.random.Generator,
) -> Additive:
    """`own` are the site's inputs. Without them it rests on the model and the schema alone."""
    count = min(max(copies, COPIES_A_LEVEL * len(levels)), MOST_COPIES)
    rows = levels.drawn(count, random)
    if own is not None:
        kept = random.random((count, len(levels.columns))) < random.random((count, 1))
        copied = own[random.integers(len(own), size=count)]
        rows = np.vstack([own, np.where(kept[:, schema.features.of_input], copied, rows)])
    every = torch.arange(len(rows), device=model.flat.device)
    logits = logits_of(model, torch.from_numpy(rows), every).nan_to_num().cpu().numpy()
    logits -= logits.mean(axis=1, keepdims=True)
    doubt = 1 - np.square(softmax(logits / TEMPERATURE, axis=1)).sum(axis=1) + LEAST_WEIGHT
    weights, places = doubt / doubt.mean(), levels.places(rows)

    design, groups = levels.design(places), levels.groups[np.rint(places).astype(int)]
    main, residuals = _least_squares(
        design, logits, weights, np.zeros((len(levels), logits.shape[1]), "f")
    )
    variance = np.average(np.square(logits - logits.mean(axis=0)).sum(axis=1), weights=weights)
    leading = np.argsort(-levels.summed(np.square(main).sum(axis=1) * levels.shares))[:PAIRED]
    pairs = _pairs(groups, np.sort(leading), residuals, weights, PAIR_SHARE * variance)
    if pairs:
        cells = [
            np.eye(GROUPS**2, dtype="f")[groups[:, a] * GROUPS + groups[:, b]] for a, b in pairs
        ]
        design = sparse.hstack([design, sparse.csr_array(np.hstack(cells))], format="csr")
        main, _ = _least_squares(
            design, logits, weights, np.pad(main, [(0, GROUPS**2 * len(pairs)), (0, 0)])
        )
    effects = _centred(main.T, pairs, levels)
    bias = np.average(logits - effects.by_column(places, levels).sum(axis=2).T, 0, weights)
    return Additive(effects, bias, float(doubt.mean()) / logits.shape[1])


def _least_squares(
    design: sparse.csr_array, targets: Array, weights: Array, start: Array
) -> tuple[Array, Array]:
    """Ridge regression by preconditioned conjugate gradients: its solution, and its residuals."""
    if targets.shape[1] == 2:  # Two classes mirror each other.
        solution, residuals = _least_squares(design, targets[:, 1:], weights, start[:, 1:])
        return np.hstack([-solution, solution]), np.hstack([-residuals, residuals])
    weights, transposed = weights[:, None].astype(np.float32), design.T

    def centred(values: Array) -> Array:
        return np.asarray(values - weights.T @ values / len(weights))

    scale, solution = 1 / (transposed @ weights + RIDGE), start
    residual = transposed @ (weights * centred(targets - design @ start)) - RIDGE * start
    direction, error = scale * residual, (scale * residual**2).sum(axis=0)
    for _ in range(STEPS):
        image = transposed @ (weights * centred(design @ direction)) + RIDGE * direction
        length = error / ((direction * image).sum(axis=0) + 1e-20)
        solution, residual = solution + length * direction, residual - length * image
        error, last_error = (scale * residual**2).sum(axis=0), error
        direction = scale * residual + error / (last_error + 1e-20) * direction
    return solution, centred(targets - design @ solution)


def _pairs(
    groups: Array, columns: Array, residuals: Array, weights: Array, least: float
) -> list[tuple[int, int]]:
    """Those whose cells' means explain most of the residuals, as in FAST (Lou et al. 2013)."""
    members = np.eye(GROUPS, dtype="f")[groups[:, columns]].reshape(len(groups), -1)
    # Of many classes, or two that mirror each other, the main directions suffice.
    directions = np.linalg.eigh(residuals.T @ residuals)[1][:, 1:][:, -3:]
    counts, *sums = (
        (members.T * (weights * each).astype("f")) @ members
        for each in [1, *(residuals @ directions).T]
    )
    gains = np.square(sums).sum(axis=0) / (counts + GROUPS * RIDGE) / len(groups)
    gains = np.triu(gains.reshape(len(columns), GROUPS, -1, GROUPS).sum(axis=(1, 3)), 1)
    best = np.unravel_index(np.argsort(-gains, axis=None)[:MOST_PAIRS], gains.shape)
    return [
        (int(columns[a]), int(columns[b]))
        for a, b in zip(*best, strict=True)
        if gains[a, b] > least
    ]


def _centred(solution: Array, pairs: list[tuple[int, int]], levels: Levels) -> Effects:
    """What a pair's columns do by themselves moves into their main effects."""
    main, joint = np.split(solution.astype(float), [len(levels)], axis=1)
    joint = joint.reshape(len(main), len(pairs), GROUPS, GROUPS)
    for at, (first, second) in enumerate(pairs):
        for table, own, other in (joint[:, at], first, second), (joint[:, at].mT, second, first):
            alone = table @ levels.group_shares(other)
            table -= alone[..., None]
            main[:, levels.of_column(own)] += alone[:, levels.groups[levels.of_column(own)]]
    main -= levels.summed(main * levels.shares)[:, levels.column]
    return Effects(main=main, pairs=pairs, joint=joint)
