"""The contract of each seam, for code of your own as for ours.

Each check raises an AssertionError that says what is wrong, so it serves in any test framework.
"""

from fedlantern.testing.aggregator import check_aggregator
from fedlantern.testing.modality import check_modality
from fedlantern.testing.statistic import check_statistic
from fedlantern.testing.strategy import check_strategy

__all__ = ["check_aggregator", "check_modality", "check_statistic", "check_strategy"]
