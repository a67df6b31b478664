"""A site's privacy budget, and the noise that it pays for.

Every release is a Gaussian mechanism, and those compose exactly: their costs, each
(sensitivity / sigma)^2, add up to that of one release, which dp-accounting turns into an epsilon.

A cost is for adding or removing a row. Sites send their exact numbers of rows, so neighbouring data
sets differ by a *replaced* row, which moves a sum twice as far and costs four times as much.
"""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from client_app.labels.store import SPENT, Store
from common.errors import SiteError
from common.record import Array
from common.study import Study

# Of the allowance under dp-sgd. The statistics of the schema state their own shares.
ARTIFACTS_SHARE, NAMES_SHARE, SCHEMA_SHARE = 0.1, 0.04, 0.1
THRESHOLD_DELTA = 0.01  # the share of delta that covers a name which only one row has
_REPLACED, _ROUNDING = 4, 1 + 1e-9


@cache
def allowance(epsilon: float, delta: float) -> float:
    sigma = _gaussian_mechanism().get_sigma_gaussian(epsilon, delta * (1 - THRESHOLD_DELTA))
    return float(sigma**-2 / _REPLACED / _ROUNDING)


def epsilon_of(cost: float, delta: float) -> float:
    if not cost:
        return 0.0
    sigma, delta = (_REPLACED * cost) ** -0.5, delta * (1 - THRESHOLD_DELTA)
    return float(_gaussian_mechanism().get_epsilon_gaussian(sigma, delta))


def require_accountant() -> None:
    if importlib.util.find_spec("dp_accounting") is None:
        text = "'epsilon' needs dp-accounting, which has no build for this Python. Use Python 3.14."
        raise SiteError("needs-python-3.14", text, "epsilon")


def _gaussian_mechanism() -> Any:
    require_accountant()
    return importlib.import_module("dp_accounting.gaussian_mechanism")


def spent_by_all_runs(store: Store) -> float:
    """By training rows. `label_accountant` has the costs of held-out rows."""
    return sum(map(float, store.notes_named(SPENT)))


def uniform(shape: tuple[int, ...]) -> Array:
    """From the operating system, since the coordinator knows the study's seed."""
    bits = np.frombuffer(os.urandom(8 * int(np.prod(shape))), np.uint64) >> 12
    return np.asarray((bits + 0.5) / 2**52).reshape(shape)


def noise(shape: tuple[int, ...]) -> Array:
    """Standard normal."""
    from scipy.special import ndtri

    return np.asarray(ndtri(uniform(shape)))


@dataclass(frozen=True)
class Ledger:
    store: Store
    run: str
    study: Study
    lifetime_allowance: float | None  # the operator's, for all runs together

    def apart(self, name: str) -> Ledger:
        """For what is sent before there is a run."""
        return replace(self, run=name)

    def cost(self, share: float) -> float:
        return self._allowance * share

    @property
    def artifact_cost(self) -> float:
        return self.cost(ARTIFACTS_SHARE if self.study.dp_sgd else 1) / self.study.rounds

    @property
    def exchange_cost(self) -> float:
        study = self.study
        # A round of one exchange gets a second when its labels come late.
        exchanges = study.rounds * max(study.exchanges, 2 if study.budget else 1)
        others = NAMES_SHARE + SCHEMA_SHARE + ARTIFACTS_SHARE * study.explain
        return self.cost(1 - others) / exchanges

    def release(
        self, what: str, number: int, cost: float, make: Callable[[], bytes], keep_from: int = 0
    ) -> bytes | None:
        """`None` once the budget is spent. What is asked for again is the same, and free."""
        if (earlier := self.store.recall(self.run, what, number)) is not None:
            return earlier
        spent = float(self.store.recall(self.run, SPENT) or 0)
        limits = [
            (spent, self.cost(1 - NAMES_SHARE * self.study.dp_sgd)),
            (spent_by_all_runs(self.store), self.lifetime_allowance),
        ]
        if any(limit and so_far + cost > limit * _ROUNDING for so_far, limit in limits):
            return None
        content = make()
        with self.store.transaction():
            self.store.note(self.run, SPENT, repr(spent + cost).encode())
            self.store.note(self.run, what, content, number)
            self.store.forget(self.run, what, before=keep_from)
        return content

    @property
    def _allowance(self) -> float:
        assert self.study.epsilon
        return allowance(self.study.epsilon, self.study.delta)
