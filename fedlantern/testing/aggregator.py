"""The contract of an aggregator."""

import numpy as np

from common.aggregators.protocol import Aggregator, Updates
from fedlantern.testing.contract import require


def check_aggregator(aggregator: Aggregator) -> None:
    """It gives one finite vector, whatever the order of the sites, and keeps what all agree on.

    It must also cope with fewer sites than `fewest_sites`, since some may have no labels yet.
    """
    random = np.random.default_rng(0)
    for sites in (1, 2, 3, 10):
        vectors, labels = random.normal(size=(sites, 7)), random.integers(5, 500, sites)
        merged = aggregator.aggregate(given := Updates(vectors.copy(), labels, 0.3))
        where = f"with {sites} sites"
        require(
            np.shape(merged) == (7,) and np.isfinite(merged).all(),
            f"{where}, it gave no finite vector of their size",
        )
        require(np.array_equal(given.vectors, vectors), f"{where}, it changed their vectors")
        backwards = aggregator.aggregate(Updates(vectors[::-1], labels[::-1], 0.3))
        require(
            sites < aggregator.fewest_sites or np.allclose(merged, backwards),
            f"{where}, their order mattered",
        )
        alike = aggregator.aggregate(Updates(np.tile(vectors[0], (sites, 1)), labels, 0.3))
        require(np.allclose(alike, vectors[0]), f"{where} that all agree, it gave another vector")
        is_mean = np.allclose(merged, np.average(vectors, axis=0, weights=labels))
        require(is_mean or not aggregator.is_weighted_mean, f"{where}, it was no weighted mean")
