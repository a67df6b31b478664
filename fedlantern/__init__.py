"""Federated active learning with one shared explanation. docs/api.md is the reference.

run = fedlantern.simulate(frame, label="outcome", out="run", sites=5, rounds=10)
run.predict(new_rows)
fedlantern.load("run").explain(new_rows)
"""

import importlib
import os
from typing import TYPE_CHECKING

from common.errors import RunFailedError, UserError

if TYPE_CHECKING:
    from common.aggregators.protocol import Aggregator, Updates
    from common.strategies.protocol import Pool, Strategy, picks
    from fedlantern.api.evaluation import evaluate
    from fedlantern.api.simulation import simulate
    from fedlantern.api.trained import Run, load
    from fedlantern.audit.runner import PrivacyAudit, audit_privacy

__all__ = [
    "Aggregator",
    "Pool",
    "PrivacyAudit",
    "Run",
    "RunFailedError",
    "Strategy",
    "Updates",
    "UserError",
    "audit_privacy",
    "evaluate",
    "load",
    "picks",
    "simulate",
]

# Flower reads this as it is imported.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

_HOMES = {
    "evaluate": "fedlantern.api.evaluation",
    "simulate": "fedlantern.api.simulation",
    **dict.fromkeys(["audit_privacy", "PrivacyAudit"], "fedlantern.audit.runner"),
    **dict.fromkeys(["load", "Run"], "fedlantern.api.trained"),
    **dict.fromkeys(["Strategy", "Pool", "picks"], "common.strategies.protocol"),
    **dict.fromkeys(["Aggregator", "Updates"], "common.aggregators.protocol"),
}


def __getattr__(name: str) -> object:
    """Import torch and Flower only when they are needed, so that `--help` is instant."""
    if name == "testing":
        return importlib.import_module("fedlantern.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedlantern' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
