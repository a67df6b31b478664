"""The sum behind the federation's surrogate of a model that reads text or images."""

from typing import Literal

import numpy as np

from common.protocol.statistics.protocol import Sources, Statistic
from common.record import Array, Disclosure


class SurrogateGradient(Statistic):
    """Over a fixed sample of rows: the gradient of a surrogate's loss, the loss, and the rows."""

    name: Literal["surrogate gradient"] = "surrogate gradient"
    at: Array  # [classes, the inputs and then the bias]
    of_model = True
    disclosure = Disclosure(
        "Each round",
        "For text and images, in some rounds, gradients of a linear imitation of the model",
        "Uses no label. Withheld if the study has an `epsilon`.",
        under_epsilon=False,
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.at.size + 2,)

    def part(self, site: Sources) -> Array:
        return site.training.surrogate_gradient(self.at.astype(np.float32))
