"""What an aggregator is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from common.record import Array


class Updates(NamedTuple):
    vectors: Array  # [sites, size]: each site's weights after local training
    labels: Array  # [sites]: how many each says that it trained on
    trim: float  # the study's setting


@dataclass(frozen=True)
class Aggregator:
    aggregate: Callable[[Updates], Array]  # [size]
    fewest_sites: int = 1
    # Then a masked sum gives its result, and SCAFFOLD's control variates cancel in it.
    is_weighted_mean: bool = False
