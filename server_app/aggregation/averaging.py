"""The study's aggregator, with momentum on the server (Hsu et al. 2019)."""

import numpy as np

from common.aggregators import aggregator_named
from common.aggregators.protocol import Updates
from common.errors import RunFailedError
from common.formats.checkpoint import Checkpoint
from common.learning.recipe import Recipe
from common.learning.weights import Weights
from common.protocol.replies import Update
from common.protocol.statistics.training import WeightChange
from common.record import Array
from common.study.training import TrainingSettings
from server_app.aggregation.anchoring import anchored_average
from server_app.aggregation.blending import tune_members
from server_app.federation.summing import Summed


def aggregate(state: Checkpoint, summed: Summed[Update], recipe: Recipe) -> None:
    """Takes the global model one exchange further."""
    average, sites = average_of(state.weights, summed, state.study)
    state.step += 1
    # Control variates cancel only while all of their sites are in the average.
    centred = recipe.drift_correction and set(state.averaged) <= set(sites)
    state.averaged, state.last_average = sites, None
    if average:
        labels, aim = sum(summed.replies[site].trained_on for site in sites), average
        if state.anchor:
            aim = anchored_average(state.anchor, state.weights, average, labels)
        state.weights, state.velocity = with_momentum(
            state.weights, aim, state.velocity, recipe.server_momentum
        )
        state.trained, state.last_average = True, average.parameters if centred else None
        tune_members(state, summed.totals, labels)


def average_of(
    start: Weights, summed: Summed[Update], study: TrainingSettings
) -> tuple[Weights | None, list[str]]:
    """The sites' weights merged, if any have some, and those sites."""
    updates = summed.replies
    if WeightChange in summed.totals:
        sites = [site for site in sorted(summed.sites) if updates[site].trained_on]
        total = sum(updates[site].trained_on for site in sites)
        change = summed.totals[WeightChange].values
        return start.replaced(start.joined + change / total) if sites else None, sites
    weights = {site: update.weights for site, update in updates.items() if update.weights}
    if not weights:
        return None, []
    vectors = np.array([each.joined for each in weights.values()])
    labels = np.array([updates[site].trained_on for site in weights])
    merged = aggregator_named(study.aggregation).aggregate(Updates(vectors, labels, study.trim))
    if np.shape(merged) != start.joined.shape or not np.isfinite(merged).all():
        raise RunFailedError(f"'{study.aggregation}' did not return one finite vector of weights.")
    return start.replaced(merged), list(weights)


def with_momentum(
    current: Weights, average: Weights, velocity: Array, momentum: float
) -> tuple[Weights, Array]:
    """The next weights and velocity. Buffers are only averaged, so variances stay positive."""
    velocity = momentum * velocity + (average.parameters - current.parameters)
    return Weights(parameters=current.parameters + velocity, buffers=average.buffers), velocity
