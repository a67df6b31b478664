"""FedAvg (McMahan et al. 2017)."""

import numpy as np

from common.aggregators.protocol import Aggregator, Updates
from common.record import Array


def _weighted_mean(updates: Updates) -> Array:
    shares = updates.labels / updates.labels.sum()
    return np.asarray((shares[:, None] * updates.vectors).sum(axis=0))


weighted_mean = Aggregator(_weighted_mean, is_weighted_mean=True)
