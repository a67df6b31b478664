"""The settings for the model and its training."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from common.aggregators import AGGREGATORS, is_weighted_mean
from common.imports import is_plugin
from common.study.fields import Text, as_list, setting
from common.study.schedule import Schedule
from common.study.scopes import Scope

NO_ENCODER = "none"


class TrainingSettings(Schedule):
    start_from: Text | None = setting(
        None,
        "A run folder, or a site's `model` folder, [to begin with](next-study.md).",
        Scope.TRAINING,
    )
    recipe: Literal["tuned", "plain"] = setting(
        "tuned", "`plain` is textbook FedAvg.", Scope.TRAINING
    )
    epochs: float | None = setting(
        None,
        "Passes over a site's labelled rows in a round. If unset, the recipe's, and at least five "
        "to eight steps an exchange. `dp-sgd` always takes two passes an exchange.",
        Scope.TRAINING,
        gt=0,
        le=1_000,
    )
    learning_rate: float | None = setting(None, "If unset, the recipe's.", Scope.TRAINING, gt=0)
    hidden: Annotated[list[Annotated[int, Field(ge=1, le=4_096)]], BeforeValidator(as_list)] = (
        setting(
            [],
            "Widths of the hidden layers. If empty, the recipe's. For a table, they give a "
            "perceptron in place of the ensemble.",
            max_length=8,
        )
    )
    network: Literal["default", "concepts", "linear"] = setting(
        "default", "`concepts` is LR-XFL's network, for tables. `linear` is a sparse linear model."
    )
    model: str | None = setting(None, "`module:function` that returns an encoder and a head.")
    encoder: Text | None = setting(
        None,
        "A frozen pretrained encoder for text or images: a Hugging Face name or a folder. `none` "
        "trains from scratch. If unset, [the default](encoders.md).",
    )
    device: str = setting("auto", "`auto` (CUDA where there is one), `cpu`, `cuda` or `cuda:N`.")
    threads: int | None = setting(
        None,
        "CPU threads a site. If unset, up to 8 for images and large data; other simulated sites "
        "get one, and share out the cores.",
        ge=1,
        le=256,
    )
    aggregation: str = setting(
        "mean",
        "How weights are merged: `mean`; `median` or `trimmed-mean`, which resist bad sites; or "
        "`module:name`.",
    )
    trim: float = setting(
        0.3, "The share that a trimmed mean drops at each end.", Scope.TRAINING, gt=0, lt=0.5
    )

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            return device
        raise ValueError("use auto, cpu, cuda or cuda:N")

    @field_validator("aggregation")
    @classmethod
    def _known_aggregator(cls, name: str) -> str:
        if name in AGGREGATORS or is_plugin(name):
            return name
        raise ValueError(f"use {', '.join(AGGREGATORS)} or module:name")

    @property
    def averages(self) -> bool:
        """Whether the next weights follow from the sum of the sites'."""
        return is_weighted_mean(self.aggregation)
