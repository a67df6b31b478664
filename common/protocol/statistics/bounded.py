"""The base of the training statistics that leave a site only with Gaussian noise."""

from typing import ClassVar

from pydantic import Field

from common.protocol.statistics.protocol import Sources, Statistic
from common.record import Array


class BoundedStatistic(Statistic):
    """A sum over training rows, in which each row's contribution is bounded.

    The site adds noise in proportion to the bound: see `client_app.privacy.training_noise`.
    """

    # Whether each part includes the rows of the earlier ones. It then includes their noise too, so
    # that a row is in only one difference of consecutive totals.
    is_cumulative: ClassVar[bool] = False

    step: int = Field(ge=0)  # A site answers once for each step, and then repeats that answer.

    def get_row_bound(self, site: Sources) -> Array | float:
        """Return a scale, for all values or for each, that bounds one row's contribution.

        The contribution, divided by this scale, has an L2 norm of at most 1. A value whose scale
        is 0 gets no noise.
        """
        raise NotImplementedError

    def get_noise_multiplier(self, site: Sources) -> float:
        """Return the standard deviation of the noise in a total, over `get_row_bound`."""
        raise NotImplementedError
