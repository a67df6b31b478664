"""The coordinate-wise median and trimmed mean (Yin et al. 2018).

Every site has one vote, since a bad one could claim any number of labels.
"""

import math

import numpy as np

from common.aggregators.protocol import Aggregator, Updates
from common.record import Array

TO_OUTVOTE_ONE = 3  # sites


def _median(updates: Updates) -> Array:
    return _trimmed_mean(updates._replace(trim=0.5))


def _trimmed_mean(updates: Updates) -> Array:
    sites = len(updates.vectors)
    dropped = min(math.ceil(updates.trim * sites - 1e-9), (sites - 1) // 2)
    return np.asarray(np.sort(updates.vectors, axis=0)[dropped : sites - dropped].mean(axis=0))


median = Aggregator(_median, fewest_sites=TO_OUTVOTE_ONE)
trimmed_mean = Aggregator(_trimmed_mean, fewest_sites=TO_OUTVOTE_ONE)
