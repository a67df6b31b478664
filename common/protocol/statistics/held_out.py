"""The two kinds of statistic over held-out rows: without their labels, and with them."""

from typing import ClassVar

from pydantic import Field

from common.protocol.statistics.protocol import Side, Sources, Statistic
from common.protocol.statistics.snapshot import Snapshot, SnapshotName
from common.record import Array

NOISY = "With Skellam noise, charged to each label's evaluation budget."


class HeldOutStatistic(Statistic):
    """A sum over the rows of a snapshot."""

    may_leave_by_site: ClassVar[bool] = False  # for a site's metrics, outside any sum
    snapshot: SnapshotName

    def part(self, site: Sources) -> Array:
        return self.compute_sums(site.load_snapshot(self.snapshot), site.held_out)

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        """Return the exact sums over `rows`, in `shape`. `split` has the rows' features."""
        raise NotImplementedError


class LabelStatistic(HeldOutStatistic):
    """A sum that depends on held-out labels, so a protected site releases it only with noise.

    The noise is sized so that the release costs each label `budget_fraction` of the run's
    evaluation budget.
    """

    budget_fraction: float = Field(ge=1e-9, le=1)
    nonce: str = ""  # a site repeats its first answer to a question, so new rows need a new one

    @property
    def squared_sensitivity(self) -> float:
        """The largest squared L2 distance by which changing one label can move the sums."""
        raise NotImplementedError
