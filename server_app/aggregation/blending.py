"""What the coordinator sets in a blended model: an ensemble's scale of steps, a probe, and the
members' shares."""

import numpy as np

from common.formats.checkpoint import Anchor, Checkpoint
from common.learning.recipe import Recipe
from common.learning.residual_probe import Probe, estimate_covariance, fit_residual_probe
from common.learning.weights import Weights
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.probe import ProbeSums, VectorProducts
from common.protocol.statistics.training import BlendLosses, GradientSquares, blends_of
from common.protocol.statistics.vectors import Amount, Totals
from common.record import Array
from server_app.aggregation.anchoring import anchored_shares

MEMORY = 0.8  # of the squared gradients, an exchange
BLEND_MEMORY = 0.8  # of the losses, each time that there are new ones
CAUTION = 2.0  # divides the losses, so that a few labels do not decide the blend
LEAN = 3.0  # the prior's log-odds for the linear member alone, which few labels favour


def sums_for_members(state: Checkpoint, recipe: Recipe, labels: int) -> list[AnyStatistic]:
    """What an exchange adds up beside the weights, if the federation has so many labels."""
    losses, encoder = BlendLosses(step=state.step + 1), state.agreed.encoder
    if recipe.preconditioned:
        return [GradientSquares(size=len(state.weights.parameters)), losses]
    if not (encoder and encoder.probed):
        return []
    step, classes = state.step + 1, len(state.agreed.classes)
    sums = ProbeSums(step=step, width=encoder.width, classes=classes)
    if state.covariance is None:
        return [losses, VectorProducts(width=encoder.width), sums]
    # Each increment of the sums adds noise, so it waits for enough new labels.
    is_due = labels >= state.probed_labels + state.study.min_count
    return [losses, sums] if is_due else [losses]


def release_reserve(state: Checkpoint) -> None:
    """This round's part of the labels that sites hold back, so that the last round has them all."""
    study = state.study
    rounds_left = study.rounds - state.round
    if study.max_labels:
        a_round = max(study.budget * len(state.statuses), 1)
        rounds_left = min(rounds_left, (study.max_labels - state.labels_spent) // a_round)
    state.reserve *= 1 - 1 / max(rounds_left, 1)


def tune_members(state: Checkpoint, totals: Totals, labels: int) -> None:
    if GradientSquares in totals:
        squares = totals[GradientSquares].values.clip(min=0) / (labels * GradientSquares.UNIT)
        before = squares if state.squares is None else state.squares
        state.squares = (MEMORY * before + (1 - MEMORY) * squares).astype(np.float32)
    buffers = state.weights.buffers.copy()
    if VectorProducts in totals:
        _take_covariance(state, totals[VectorProducts])
    if ProbeSums in totals:
        probe = _fit_probe(state, totals[ProbeSums], labels)
        buffers[-len(probe) :], state.probed_labels = probe, labels
    if BlendLosses in totals and totals[BlendLosses].values[-1] > 0:
        shares = _shares(state, totals[BlendLosses].values[:-1])
        if state.anchor:
            shares = anchored_shares(state.anchor, shares, labels)
        buffers[: len(shares)] = shares
    state.weights = Weights(parameters=state.weights.parameters, buffers=buffers)


def _shares(state: Checkpoint, losses: Array) -> Array:
    """A posterior mean, by how well each blend predicted labels before it saw them."""
    blends = blends_of(state.agreed)
    # The loss is smooth in the shares, so a fitted polynomial removes much of the noise.
    terms = np.polynomial.polynomial.polyvander2d(blends[:, 0], blends[:, 1], [2, 2])
    losses = terms @ np.linalg.lstsq(terms, losses, rcond=1e-9)[0]
    earlier = 0 if state.blend_losses is None else BLEND_MEMORY * state.blend_losses
    state.blend_losses = losses = earlier + losses
    chances = np.exp(LEAN * blends[:, 0] / blends.sum(axis=1) + (losses.min() - losses) / CAUTION)
    return np.asarray(chances / chances.sum() @ blends)


def _take_covariance(state: Checkpoint, total: Amount) -> None:
    """Keep the covariance, and any probe under which sites take their first residuals."""
    assert state.agreed.encoder
    products = VectorProducts(width=state.agreed.encoder.width).unpack_matrix(total.values)
    state.covariance = estimate_covariance(products, total.noise).astype(np.float32)
    if label_count := state.probed_labels + state.inherited_labels:
        state.probe_prior = Anchor(weights=state.weights, labels=label_count)


def _fit_probe(state: Checkpoint, total: Amount, label_count: int) -> Array:
    """Return the probe, laid out as the last of the model's buffers."""
    assert state.agreed.encoder
    assert state.covariance is not None
    names, prior = state.agreed.encoder.names(len(state.agreed.classes)), None
    if earlier := state.probe_prior:
        weights, biases = np.split(earlier.weights.buffers[-total.values.size :], [names.size])
        prior = Probe(weights.reshape(names.shape), biases, earlier.labels)
    covariance = state.covariance.astype(np.float64)
    probe = fit_residual_probe(total.values, total.variance, label_count, covariance, names, prior)
    return np.append(probe.weights, probe.biases)
