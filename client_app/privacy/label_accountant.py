"""The privacy budget of each held-out label, over all rounds and runs.

A cost is the rho of zero-concentrated differential privacy for changing one label, and costs add
up. Which labels a release covers never depends on their values, so each label is charged for its
own releases alone (Feldman and Zrnic 2021).
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import safetensors.numpy

from client_app.labels.store import ALL_RUNS, SPENT, Store
from common.record import Array
from common.study.privacy import PrivacySettings

_LEDGER = "label costs"
# Each run's total, which the store's witness protects from a rollback. Its unit is that of
# `client_app.privacy.ledger`.
_ACCOUNT, _RHO_PER_UNIT = f"{SPENT} on held-out rows", 2
_ORDERS = np.arange(2, 10_000)  # of the Renyi divergence; the Skellam bound holds at integers
_TOLERANCE = 1 + 1e-9


def convert_epsilon_to_rho(epsilon: float, delta: float) -> float:
    """Return the largest cost that is (`epsilon`, `delta`)-differentially private."""
    return float(((epsilon - _compute_conversion_terms(delta)) / _ORDERS).max())


def convert_rho_to_epsilon(rho: float, delta: float) -> float:
    return float((rho * _ORDERS + _compute_conversion_terms(delta)).min()) if rho else 0.0


def _compute_conversion_terms(delta: float) -> Array:
    """Proposition 12 of Canonne, Kamath and Steinke (2020), for each order."""
    return np.asarray(np.log1p(-1 / _ORDERS) - (math.log(delta) + np.log(_ORDERS)) / (_ORDERS - 1))


@dataclass(frozen=True)
class LabelCosts:
    """What labels have spent so far."""

    by_key: pd.Series[float]
    default: float  # of a row that has no entry
    total: float  # of all releases, whichever rows they covered

    @classmethod
    def load(cls, store: Store, site_keys: Array | None = None) -> LabelCosts:
        """Read the ledger, assuming the worst about what it cannot attribute to a row.

        A row that is no longer among `site_keys` may be there under another key, so rows without
        an entry inherit its cost. Releases that a restored backup lacks are charged to every row.
        """
        total = _RHO_PER_UNIT * sum(map(float, store.notes_named(_ACCOUNT)))
        if (saved := store.recall(ALL_RUNS, _LEDGER)) is None:
            return cls(pd.Series(np.empty(0), np.empty(0, np.int64)), total, total)
        arrays = safetensors.numpy.load(saved)
        default, recorded_total = arrays["totals"]
        missing = max(total - recorded_total, 0)
        by_key = pd.Series(arrays["costs"] + missing, arrays["keys"])
        is_gone = ~by_key.index.isin(by_key.index if site_keys is None else site_keys)
        default = by_key[is_gone].to_numpy().max(initial=default + missing)
        return cls(by_key[~is_gone], default, total)

    @property
    def largest(self) -> float:
        return float(self.by_key.to_numpy().max(initial=self.default))

    def get_costs(self, keys: Array) -> Array:
        return self.by_key.reindex(keys, fill_value=self.default).to_numpy()

    def save_with_charge(self, store: Store, keys: Array, cost: float) -> None:
        by_key = pd.Series(self.get_costs(keys) + cost, keys).combine_first(self.by_key)
        arrays = {"keys": by_key.index.to_numpy(), "costs": by_key.to_numpy()}
        arrays["totals"] = np.array([self.default, self.total + cost])
        store.note(ALL_RUNS, _LEDGER, safetensors.numpy.save(arrays))


@dataclass(frozen=True)
class LabelAccountant:
    store: Store
    run: str
    study: PrivacySettings
    lifetime_budget: float  # the operator's, for each label over all runs
    site_keys: Array  # of all rows of the site

    def get_cost(self, budget_fraction: float) -> float:
        return budget_fraction * convert_epsilon_to_rho(self.study.label_epsilon, self.study.delta)

    def find_affordable(self, keys: Array, budget_fraction: float) -> Array:
        """Return whether each of the rows `keys` can pay this fraction of a run's budget."""
        spent = LabelCosts.load(self.store, self.site_keys).get_costs(keys)
        return spent + self.get_cost(budget_fraction) <= self.lifetime_budget * _TOLERANCE

    def charge(self, keys: Array, budget_fraction: float) -> bool:
        """Charge the rows `keys` for a release, if all can pay, and return whether they could.

        A run that is resumed pays for another final evaluation, except under `dp-sgd`, whose
        guarantee is for the whole run.
        """
        cost = self.get_cost(budget_fraction)
        with self.store.transaction():
            run_total = _RHO_PER_UNIT * float(self.store.recall(self.run, _ACCOUNT) or 0) + cost
            exceeds_run = self.study.dp_sgd and run_total > self.get_cost(_TOLERANCE)
            if exceeds_run or not self.find_affordable(keys, budget_fraction).all():
                return False
            LabelCosts.load(self.store, self.site_keys).save_with_charge(self.store, keys, cost)
            self.store.note(self.run, _ACCOUNT, repr(run_total / _RHO_PER_UNIT).encode())
        return True
