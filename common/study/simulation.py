"""The settings by which labelled data is dealt out to simulated sites."""

import re

from pydantic import field_validator

from common.study.fields import Settings, Text, Texts, setting
from common.study.scopes import Scope


class SimulationSettings(Settings):
    data: Texts = setting([], "One file to split, or one file a site.", Scope.SIMULATION)
    test: Text | None = setting(None, "A file of test rows.", Scope.SIMULATION)
    test_share: float = setting(
        0.2, "The share held out without `test`.", Scope.SIMULATION, gt=0, lt=1
    )
    validation: bool = setting(
        False,
        "Set the test rows aside, and score on more that are held out. For tuning.",
        Scope.SIMULATION,
    )
    cache: Text | None = setting(
        None, "A folder in which runs share `encoder` vectors.", Scope.SIMULATION
    )
    initial: Text = setting("10", "Labels a site at the start, as `N` or `P%`.", Scope.SIMULATION)
    undiscovered: Texts = setting([], "Classes that no first label belongs to.", Scope.SIMULATION)

    @field_validator("initial")
    @classmethod
    def _count_or_share(cls, initial: str) -> str:
        if re.fullmatch(r"\d+|(100(\.0*)?|\d{1,2}(\.\d+)?)%", initial):
            return initial
        raise ValueError("use a number of rows, such as 10, or a share up to 100%")
