"""The settings for choosing rows, waiting for their labels, and stopping."""

from typing import Literal

from common.study.fields import setting
from common.study.schedule import Schedule
from common.study.scopes import Scope


class QuerySettings(Schedule):
    budget: int = setting(
        10, "Labels asked for, on average, a site and round.", Scope.TRAINING, ge=0, le=100_000
    )
    strategy: str = setting(
        "fed-mads",
        "How rows are chosen for labelling: a [strategy](strategies.md), or `module:name`.",
        Scope.TRAINING,
    )
    beta: float = setting(
        10.0, "Fed-MADS's weight on predictions against latent codes.", Scope.TRAINING, ge=0
    )
    max_labels: int | None = setting(
        None, "Stop at this many labels, over all sites.", Scope.TRAINING, ge=1
    )
    target: float | None = setting(
        None,
        "Stop when `target-score` reaches this, on 30 rows or more. A noisy score must exceed it "
        "by a standard error.",
        Scope.TRAINING,
        gt=0,
        le=1,
    )
    target_score: Literal["accuracy", "balanced_accuracy", "auroc", "average_precision"] = setting(
        "accuracy", "The column of metrics.csv that `target` is for.", Scope.TRAINING
    )
    enough: float = setting(
        0.5,
        "The share of a round's queries, or of its sites, that must be done.",
        Scope.DEPLOYMENT,
        gt=0,
        le=1,
    )
    lull: float = setting(
        60.0,
        "Seconds without a new label, once there are enough.",
        Scope.DEPLOYMENT,
        ge=0,
    )
    deadline: float = setting(
        86_400.0,
        "Seconds after which any new label is enough.",
        Scope.DEPLOYMENT,
        ge=0,
    )
