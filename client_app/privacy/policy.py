"""What a site's operator allows, whatever a study asks for."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from client_app.privacy.label_accountant import convert_epsilon_to_rho
from client_app.privacy.ledger import allowance
from common.errors import SiteError, UserError, suggestion
from common.modalities.pretrained import is_default
from common.study import Study
from common.study.fields import Settings, Texts, checked
from common.study.names import column_key

POLICY = "policy.toml"
MAX_EPSILON_LIMIT = 10_000


class Policy(Settings):
    min_count: int = Field(5, ge=1)  # a study may raise it, but not lower it
    never_use: Texts = []  # columns
    max_epsilon: float | None = Field(None, gt=0, le=100)  # over all studies together
    max_evaluation_epsilon: float = Field(10, gt=0, le=MAX_EPSILON_LIMIT)  # likewise, per label
    delta: float = Field(1e-5, gt=0, le=1e-3)  # at which these two are meant
    require_secure_aggregation: bool = True
    min_sites: int | None = Field(None, ge=2)  # in a secure sum; default: a majority of the roster
    require_dp_sgd: bool = False
    approved_bundles: Texts = []  # SHA-256 of code other than this installation's
    allow: Texts = []  # the models, encoders and strategies that may be loaded here
    daily_limit: int | None = Field(None, ge=0)  # queries in 24 hours

    @classmethod
    def allowing(cls, study: Study) -> Policy:
        """For a user who is both the coordinator and the operator."""
        allow = list(study.plugins.values())
        return cls(
            min_count=study.min_count,
            max_evaluation_epsilon=MAX_EPSILON_LIMIT,
            allow=allow,
            require_secure_aggregation=False,
        )

    @classmethod
    def read(cls, file: Path, allow: Iterable[str] = (), daily_limit: int | None = None) -> Policy:
        """The defaults, if there is no such file. The arguments are from the command line."""
        try:
            text = file.read_text("utf-8-sig") if file.exists() else ""
            policy = checked(cls, tomllib.loads(text))
        except (ValueError, UserError) as error:
            raise UserError(f"{file}: {error}") from None
        limit = policy.daily_limit if daily_limit is None else daily_limit
        return policy.model_copy(update={"allow": [*policy.allow, *allow], "daily_limit": limit})

    @property
    def allowance(self) -> float | None:
        return allowance(self.max_epsilon, self.delta) if self.max_epsilon else None

    def get_label_budget(self, study: Study) -> float:
        """Return what a held-out label may spend over all runs, in the accountant's unit."""
        epsilon = self.max_evaluation_epsilon
        if study.dp_sgd and self.max_epsilon:
            epsilon = min(epsilon, self.max_epsilon)
        return convert_epsilon_to_rho(epsilon, self.delta)

    def require_consent(self, study: Study, *, has_peers: bool = True) -> None:
        """Without peers, there is no sum in which a site's part could be hidden."""

        def decline(setting: str, why: str) -> SiteError:
            return SiteError("not-allowed", f"Declined the study: {why}.", setting)

        if study.min_count < self.min_count:
            why = f"its min-count is {study.min_count}, and this site's is {self.min_count}"
            raise decline("min-count", why)
        for setting, name in study.plugins.items():
            if name not in self.allow and not (setting == "encoder" and is_default(name)):
                raise decline(setting, f"it loads '{name}'. If you trust that, add --allow {name}")
        if self.require_secure_aggregation and has_peers and not study.secure_aggregation:
            why = f"it has no secure aggregation, which {POLICY} requires unless it says otherwise"
            raise decline("secure-aggregation", why)
        if self.require_dp_sgd and not study.dp_sgd:
            raise decline("dp-sgd", "this site requires dp-sgd")
        most = self.allowance if study.explain or study.dp_sgd else None
        if most and (study.epsilon is None or allowance(study.epsilon, study.delta) > most):
            why = f"this site allows an epsilon of {self.max_epsilon:g} at delta {self.delta:g}"
            raise decline("epsilon", why)
        if convert_epsilon_to_rho(study.label_epsilon, study.delta) > self.get_label_budget(study):
            why = (
                f"its evaluation-epsilon is {study.label_epsilon:g} at delta {study.delta:g}, and "
                f"this site allows {self.max_evaluation_epsilon:g} at delta {self.delta:g}"
            )
            raise decline("evaluation-epsilon", why)

    def require_columns_spelt_right(self, names: list[str]) -> None:
        for name in self.never_use:
            if column_key(name) not in map(column_key, names) and (hint := suggestion(name, names)):
                raise UserError(f"`never-use` in {POLICY} names no column: '{name}'.{hint}")

    def require_columns_allowed(self, used: Iterable[str]) -> None:
        keys = set(map(column_key, used))
        for name in self.never_use:
            if column_key(name) in keys:
                text = f"Declined the study: it would use the column '{name}'."
                raise SiteError("barred-column", text, name)
