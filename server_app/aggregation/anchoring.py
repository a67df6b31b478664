"""Keeping what the model under `start-from` knew, though its rows may be gone.

It counts as one more site, which holds its labels and steps back towards its own weights. That is
a penalty on the distance from them (L2-SP, Li et al. 2018), which fades as new labels come.
"""

import numpy as np

from common.formats.checkpoint import Anchor
from common.learning.weights import Weights
from common.record import Array

PULL = 0.1  # the share of the way back that it goes in an exchange


def anchored_average(anchor: Anchor, start: Weights, average: Weights, labels: int) -> Weights:
    own = start.parameters + PULL * (anchor.weights.parameters - start.parameters)
    parameters = _weighted(own, anchor.labels, average.parameters, labels)
    return Weights(parameters=parameters, buffers=average.buffers)


def anchored_shares(anchor: Anchor, shares: Array, labels: int) -> Array:
    return _weighted(anchor.weights.buffers[: len(shares)], anchor.labels, shares, labels)


def _weighted(old: Array, old_labels: float, new: Array, new_labels: float) -> Array:
    return np.asarray(old + (new - old) * (new_labels / (new_labels + old_labels)), np.float32)
