"""The contract of a statistic."""

import math

import numpy as np
from pydantic import TypeAdapter

from common.protocol import wire
from common.protocol.statistics import STATISTICS, AnyStatistic, Wanted
from common.protocol.statistics.protocol import Sources
from common.protocol.statistics.vectors import RESOLUTION, Amount, from_vector, to_vector
from fedlantern.testing.contract import require

_WANTED: TypeAdapter[AnyStatistic] = TypeAdapter(Wanted)


def check_statistic(statistic: AnyStatistic, site: Sources) -> None:
    """It is declared, survives the wire, and its parts at `site` add up under the vector's code."""
    require(type(statistic) in STATISTICS, "it is not in `AnyStatistic`, so no site would take it")
    sent = wire.decode(wire.encode(statistic), _WANTED)
    require(wire.encode(sent) == wire.encode(statistic), "it changed on the wire")

    part = np.asarray(statistic.part(site), float)
    require(part.shape == statistic.shape, f"its part is {part.shape}, not {statistic.shape}")
    require(np.array_equal(part, sent.part(site)), "a repeated request had another answer")
    vector = to_vector([Amount(part)])
    total = from_vector(vector + vector, [statistic])[type(statistic)].values
    require(np.allclose(total, 2 * part, atol=2 * RESOLUTION), "two parts did not add up")

    spending = statistic.spending("step", rounds=1)
    if spending and statistic.disclosure.under_dp_sgd == "with noise":
        paid = math.isfinite(statistic.sensitivity) and spending.share > 0
        require(paid, "it has noise under dp-sgd, but no sensitivity or no share of the budget")
