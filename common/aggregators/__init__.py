"""The aggregator seam: how the sites' weights become the next global ones."""

from common.aggregators import fedavg, robust
from common.aggregators.protocol import Aggregator
from common.imports import look_up

AGGREGATORS = {
    "mean": fedavg.weighted_mean,
    "median": robust.median,
    "trimmed-mean": robust.trimmed_mean,
}


def aggregator_named(name: str) -> Aggregator:
    return look_up(name, AGGREGATORS, Aggregator)


def is_weighted_mean(name: str) -> bool:
    """A plug-in never counts as one, so that sites can tell without loading it."""
    return name in AGGREGATORS and AGGREGATORS[name].is_weighted_mean
