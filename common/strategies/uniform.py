"""`random`: the baseline that every strategy must beat."""

from common.learning.tensors import sample
from common.strategies.protocol import Picks, Pool, picks


def choose(pool: Pool, budget: int) -> Picks:
    return picks(sample(pool.candidates, budget), "random")
