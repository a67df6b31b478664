"""A study's settings, defined once for files, `--set`, the Python API and the reference.

Users see flat keys. Inside, they are grouped by the part that reads them, and a function asks for
the group that it needs.
"""

from collections.abc import Mapping
from typing import Self

import tomli_w
from pydantic import model_validator

from common.errors import UserError
from common.imports import is_plugin
from common.study.data import DataSettings
from common.study.evidence import EvidenceSettings
from common.study.explanation import ExplanationSettings
from common.study.federation import FederationSettings
from common.study.fields import checked
from common.study.labelling import LabellingSettings
from common.study.privacy import SECURE_FROM, PrivacySettings
from common.study.query import QuerySettings
from common.study.simulation import SimulationSettings
from common.study.tracking import TrackingSettings
from common.study.training import NO_ENCODER, TrainingSettings


class Study(
    TrackingSettings,
    FederationSettings,
    PrivacySettings,
    EvidenceSettings,
    ExplanationSettings,
    TrainingSettings,
    LabellingSettings,
    QuerySettings,
    SimulationSettings,
    DataSettings,
):
    """All groups. Pydantic lists the fields of the last base first."""

    @model_validator(mode="after")
    def _groups_agree(self) -> Self:
        on_words = not self._names_encoder and (self.encoder or self.explain or self.model)
        conflicts = {
            "'model' and 'network' both name the model": self.model and self.network != "default",
            "secure aggregation hides each site's weights, which a robust 'aggregation' must see": (
                self.secure_aggregation and not self.averages
            ),
            "under 'dp-sgd' no exact count leaves a site, which 'subgroups' and an aim for the "
            "'threshold' need": self.dp_sgd and (self.subgroups or self.aim),
            "'dp-sgd' needs an 'epsilon'": self.dp_sgd and not self.epsilon,
            "without 'explain' or 'dp-sgd', 'epsilon' would cover nothing": (
                self.epsilon and not (self.explain or self.dp_sgd)
            ),
            "an 'encoder' has no attribution of one row alone, so 'epsilon' cannot cover its "
            "artifacts; set explain = false": self.epsilon and self._names_encoder and self.explain,
            "'dp-sgd' works with the default network or your own, and on text with an 'encoder' "
            "and explain = false": (
                self.dp_sgd and (self.network != "default" or (self.text and on_words))
            ),
        }
        if found := [why for why, conflict in conflicts.items() if conflict]:
            raise ValueError(found[0])
        return self

    @property
    def _names_encoder(self) -> bool:
        return self.encoder not in (None, NO_ENCODER)

    def over_real_sites(self, sites: int) -> Study:
        """With `secure-aggregation` settled."""
        if self.secure_aggregation is not None:
            return self
        if sites >= SECURE_FROM and not self.averages:
            raise UserError(
                "Real sites get secure aggregation, which hides the weights that a robust "
                "'aggregation' must see. To give that up, set secure-aggregation = false."
            )
        return self.changed({"secure_aggregation": sites >= SECURE_FROM})

    def has_masks(self, *, simulated: bool) -> bool:
        """A robust `aggregation` needs real sites' weights bare, and nothing else."""
        return bool(self.secure_aggregation) or not (simulated or self.averages)

    def changed(self, changes: Mapping[str, object]) -> Study:
        """A copy with these settings replaced, and checked as if they came from a file."""
        renamed = {key.replace("_", "-"): value for key, value in changes.items()}
        kept = self.model_dump(exclude_defaults=True) | {"tracking": self.tracking}
        return checked(Study, kept | renamed)

    def without_paths(self) -> Study:
        return self.changed({"data": [], "test": None, "cache": None})

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))

    @property
    def plugins(self) -> dict[str, str]:
        """By setting, the code and models that a site would have to load."""
        strategy = self.strategy if is_plugin(self.strategy) else None
        encoder = self.encoder if self._names_encoder else None
        named = {"model": self.model, "encoder": encoder, "strategy": strategy}
        return {setting: name for setting, name in named.items() if name}


DEMO = Study(label="triage", split="column:hospital", initial="2", budget=3, rounds=10)
