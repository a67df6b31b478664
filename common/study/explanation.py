"""The settings of xFedAlign."""

from pydantic import field_validator

from common.aggregators import AGGREGATORS
from common.study.fields import setting
from common.study.schedule import Schedule
from common.study.scopes import Scope


class ExplanationSettings(Schedule):
    explain: bool = setting(True, "Whether sites fit surrogates and share a prior.")
    alignment: float = setting(
        30.0,
        "xFedAlign's weight on the distance from the prior, in the last round. Runs of under "
        "eight rounds end with less.",
        Scope.TRAINING,
        ge=0,
    )
    top_k: int | None = setting(
        None,
        "Features a class in an artifact. If unset: tables 128, images 384, text 1,024, and "
        "at most 4,096 for all classes together.",
        Scope.TRAINING,
        ge=1,
        le=4_096,
    )
    prior: str = setting(
        "median",
        "How the sites' artifacts are merged: `median`, `trimmed-mean` or `mean`.",
        Scope.TRAINING,
    )

    @field_validator("prior")
    @classmethod
    def _known_merge(cls, name: str) -> str:
        if name in AGGREGATORS:
            return name
        raise ValueError(f"use {', '.join(AGGREGATORS)}")
