"""The base of everything that is sent or stored, and how what leaves a site is declared."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

Array = np.ndarray[Any, Any]


class Record(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,  # a short command uses few of them
    )


class Guard(Enum):
    NONE = auto()
    NAMES = auto()  # only those that the minimum count of the site's people have
    UNMASKED_ONLY = auto()  # never while masks are on
    MASKED_ONLY = auto()  # part of secure aggregation, so absent without it


@dataclass(frozen=True)
class Disclosure:
    """`client_app.privacy.gate` applies the guard."""

    when: Literal["At the start", "Each exchange", "Each round", "At the end", "On an error"]
    what: str
    rule: str
    guard: Guard = Guard.NONE
    under_dp_sgd: Literal["withheld", "with noise", "the same"] = "withheld"
    under_epsilon: bool = True  # False for what would undo the noise in the artifacts
