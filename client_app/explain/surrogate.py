"""xFedAlign's surrogate: a sparse linear model distilled from the task model's logits.

It sees only logits, so it needs no labels and no gradient of it can reach the task model.
Classes are the first axis throughout: with few classes, that makes the products five times faster.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from common.learning.surrogates import TEMPERATURE as TEMPERATURE
from common.learning.surrogates import Examples, Surrogate
from common.learning.tensors import entries
from common.modalities.schema import Features

SPARSITY = 1e-3
RIDGE = 0.5  # times the mean squared distance of a row from the mean
PROXIMITY = 3.0  # to the federation's surrogate, in effects
RIDGE_STEPS, STEPS = 12, 12
STEP_SIZE = 0.1  # times the typical weight
TINY = 1e-12


class FeatureSpace:
    """Turns a surrogate's weights [classes, inputs] into attributions [classes, features]."""

    def __init__(self, features: Features, spreads: Tensor) -> None:
        self.spreads = spreads
        self.of_input, self.first_input, self.directed = (
            torch.from_numpy(each).to(spreads.device)
            for each in (features.of_input, features.first_input, features.directed)
        )

    def effects(self, weights: Tensor) -> Tensor:
        return (weights - weights.mean(0)) * self.spreads

    def sizes(self, effects: Tensor) -> Tensor:
        sums = effects.new_zeros(len(effects), len(self.directed))
        return sums.index_add(1, self.of_input, effects.abs())

    def by_feature(self, effects: Tensor) -> Tensor:
        """Negative where more of a feature speaks against the class."""
        return self.sizes(effects) * self._signs(effects)

    def signed(self, weights: Tensor) -> Tensor:
        found = self.by_feature(self.effects(weights))
        return found / (found.abs().sum(1, keepdim=True) + TINY)

    def weights_with(self, attributions: Tensor, like: Tensor) -> Tensor:
        """The reverse of `signed`. A feature of several inputs is shared out as it is in `like`."""
        effects = self.effects(like)
        effects[:, self.first_input] += self.sizes(effects) == 0  # such as a word not seen here
        within = effects / self.sizes(effects)[:, self.of_input]
        turned = (attributions * self._signs(effects))[:, self.of_input]
        return torch.where(self.spreads > 0, turned * within / self.spreads, 0)

    def _signs(self, effects: Tensor) -> Tensor:
        return torch.where((effects[:, self.first_input] < 0) & self.directed, -1, 1)


class _Centred:
    """Rows less their mean, without making sparse rows dense."""

    def __init__(self, rows: Tensor) -> None:
        self._rows = rows
        self._transposed = rows.t().to_sparse_csr() if rows.is_sparse_csr else None
        self.mean = self._summed(torch.ones(1, len(rows), device=rows.device)) / len(rows)
        values = entries(rows).flatten()
        self.variance = (values @ values / len(rows) - self.mean.square().sum()).clamp(min=1e-6)

    def scored(self, weights: Tensor) -> Tensor:
        """[classes, inputs] to [classes, rows]."""
        raw = weights @ self._rows.T if self._transposed is None else (self._rows @ weights.T).T
        return raw - (weights * self.mean).sum(1, keepdim=True)

    def weighted_sum(self, values: Tensor) -> Tensor:
        """[classes, rows] to [classes, inputs]."""
        return self._summed(values - values.mean(1, keepdim=True))

    def _summed(self, values: Tensor) -> Tensor:
        return values @ self._rows if self._transposed is None else (self._transposed @ values.T).T


def fit_surrogate(
    rows: Tensor, logits: Tensor, space: FeatureSpace, prior: Tensor | None, alignment: float
) -> Surrogate:
    """Minimise T^2 KL(model || surrogate) + L1 + alignment * sum of JSD(attributions || prior).

    `prior` is [classes, features], with zeros for a class that is not to be aligned.
    """
    centred = _Centred(rows)
    targets = (logits - logits.mean(1, keepdim=True)).T.contiguous()
    teacher = (targets / TEMPERATURE).softmax(0)
    weights, bias = _ridge(centred, targets), targets.mean(1, keepdim=True)
    step_size = _step_size(weights)
    if prior is not None and alignment:
        shaped = _shaped_like(prior, weights, space, centred, targets)
        weights = weights.lerp(shaped, alignment / (alignment + 1))

    def slope(weights: Tensor) -> Tensor:
        student = ((centred.scored(weights) + bias) / TEMPERATURE).softmax(0)
        surprise = (student - teacher) * (TEMPERATURE / len(rows))
        bias.sub_(surprise.sum(1, keepdim=True))
        return centred.weighted_sum(surprise)

    weights = _descend(weights, slope, step_size, space, prior, alignment)
    return Surrogate(weights, bias[:, 0] - (weights * centred.mean).sum(1))


def fit_near(
    pooled: Surrogate,
    centres: Tensor,
    examples: Examples,
    space: FeatureSpace,
    prior: Tensor | None,
    alignment: float,
) -> Surrogate:
    """As `fit_surrogate`, with a proximal term towards the federation's surrogate.

    Its logits stay those of `pooled` at the federation's mean row, `centres`: a bias of the site's
    own would favour the site's classes.
    """
    anchor, at_centre = pooled.weights - pooled.weights.mean(0), pooled(centres)
    weights, variances = anchor, space.spreads.square()
    if prior is not None and alignment:
        sizes = (space.sizes(space.effects(anchor)) * (prior != 0)).sum(1, keepdim=True)
        shaped = torch.where(sizes > 0, space.weights_with(prior * sizes, anchor), anchor)
        weights = weights.lerp(shaped, alignment / (alignment + 1))

    def with_bias(weights: Tensor) -> Surrogate:
        return Surrogate(weights, at_centre - weights @ centres)

    def slope(weights: Tensor) -> Tensor:
        _, gradient = examples.loss_and_gradient(with_bias(weights))
        own = (gradient.weights - gradient.bias[:, None] * centres) / max(len(examples.rows), 1)
        return own + PROXIMITY * (variances + variances.mean()) * (weights - anchor)

    return with_bias(_descend(weights, slope, _step_size(anchor), space, prior, alignment))


def _step_size(weights: Tensor) -> Tensor:
    return STEP_SIZE * weights.square().mean().sqrt() + TINY


def _descend(
    weights: Tensor,
    slope: Callable[[Tensor], Tensor],
    step_size: Tensor,
    space: FeatureSpace,
    prior: Tensor | None,
    alignment: float,
) -> Tensor:
    """Adam for `slope`. The penalties have a kink at zero, across which Adam would only rattle, so
    their curvature shortens its steps."""
    weights = weights - weights.mean(0)
    momentum, magnitude = torch.zeros_like(weights), torch.zeros_like(weights)
    for step in range(1, STEPS + 1):
        fit = slope(weights)
        momentum.lerp_(fit, 0.3)
        magnitude.lerp_(fit.square(), 0.1)
        rate = step_size * (1 - (step - 1) / STEPS)
        gradient, curvature = penalty(weights, space, prior, alignment)
        gradient += momentum / (1 - 0.7**step)
        reach = 1 / (curvature + ((magnitude / (1 - 0.9**step)).sqrt() + 1e-8) / rate)
        move = reach * gradient
        weights = weights - move + reach * move.sum(0) / reach.sum(0)  # and they stay centred
    return weights


def penalty(
    weights: Tensor, space: FeatureSpace, prior: Tensor | None, alignment: float
) -> tuple[Tensor, Tensor]:
    """The gradient of SPARSITY * |effects| + alignment * sum over classes of JSD(attributions ||
    prior), and a curvature with which a step takes an unwanted weight just to zero."""
    effects = space.effects(weights)
    magnitudes = effects.abs()
    by_size: Tensor | float = SPARSITY
    steepest = by_size
    if prior is not None and alignment:
        sizes = space.sizes(effects)
        total = sizes.sum(1, keepdim=True) + TINY
        shares, strength = sizes / total + TINY, alignment * prior.any(1, keepdim=True) / total
        by_share = (2 * shares / (shares + prior.abs())).log() / 2
        through_norm = by_share - (by_share * shares).sum(1, keepdim=True)
        by_size = by_size + (strength * through_norm).index_select(1, space.of_input)
        steepest = steepest + strength * math.log(2) / 2
    by_weight = by_size * effects.sign() * space.spreads
    curvature = steepest * space.spreads.square() / (magnitudes + 1e-5 * magnitudes.mean() + TINY)
    return by_weight - by_weight.mean(0), curvature


def _shaped_like(
    prior: Tensor, weights: Tensor, space: FeatureSpace, centred: _Centred, targets: Tensor
) -> Tensor:
    """Weights with the prior's attributions, at the scale that fits the logits best.

    The JSD is blind to signs, so only a start from here gives the sites the same ones.
    """
    shape, known = space.weights_with(prior, weights), prior.any(1)
    # Each class of the prior sums to 1. The classes' own scales are those that centre them.
    effects = shape * space.spreads
    products = effects @ effects.T
    steadied = products + (1e-4 * products.diagonal() + (products.diagonal() == 0)).diag()
    scales = torch.linalg.solve_ex(steadied, known.float()).result
    shape = shape * (scales / (scales.mean() + TINY)).clamp(0.3, 3)[:, None]
    scores = centred.scored(shape)
    scale = (scores * targets).sum() / scores.square().sum().clamp(min=TINY)
    return torch.where(known[:, None] & (scale > 0), scale * shape, weights)


def _ridge(centred: _Centred, targets: Tensor) -> Tensor:
    """A warm start: ridge regression on the logits, by conjugate gradients."""
    penalty = RIDGE * centred.variance
    residual = centred.weighted_sum(targets)
    weights, direction = torch.zeros_like(residual), residual
    error = residual.square().sum(1, keepdim=True)
    for _ in range(RIDGE_STEPS):
        image = centred.weighted_sum(centred.scored(direction)) + penalty * direction
        length = error / (direction * image).sum(1, keepdim=True).clamp(min=1e-20)
        weights, residual = weights + length * direction, residual - length * image
        error, last_error = residual.square().sum(1, keepdim=True), error
        direction = residual + error / last_error.clamp(min=1e-20) * direction
    return weights
