"""The settings that every part of a run shares."""

from common.study.fields import Settings, setting
from common.study.scopes import Scope


class Schedule(Settings):
    rounds: int = setting(20, "Labelling steps.", Scope.TRAINING, ge=1, le=100_000)
    exchanges: int = setting(
        4, "Times that weights are averaged in a round.", Scope.TRAINING, ge=1, le=1_000
    )
    seed: int = setting(
        0, "The same seed gives the same result, without privacy noise or masks.", ge=0, lt=2**32
    )
