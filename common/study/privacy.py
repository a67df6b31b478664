"""The settings that protect a site's people."""

from math import inf

from common.study.fields import Settings, setting

SECURE_FROM = 2  # sites, since a sum over one would be that site's part


class PrivacySettings(Settings):
    min_count: int = setting(5, "Fewest people behind anything that leaves a site.", ge=1)
    secure_aggregation: bool | None = setting(
        None,
        "Mask each site's weights and counts while they are summed. If unset: from 2 real sites.",
    )
    epsilon: float | None = setting(
        None, "Row-level differential privacy for artifacts, over the whole run.", gt=0, le=100
    )
    delta: float = setting(1e-5, "Goes with `epsilon` and `evaluation-epsilon`.", gt=0, le=1e-3)
    dp_sgd: bool = setting(False, "Let `epsilon` cover the weights too.")
    evaluation_epsilon: float = setting(
        4.0,
        "Label-level differential privacy of a run's metrics. A simulation without "
        "`secure-aggregation` or `dp-sgd` has exact metrics.",
        ge=0.1,
        le=100,
    )

    @property
    def label_epsilon(self) -> float:
        """`evaluation_epsilon`, within the `epsilon` that `dp-sgd` promises for every row."""
        return min(self.evaluation_epsilon, self.epsilon if self.dp_sgd and self.epsilon else inf)

    def protects_labels(self, *, simulated: bool) -> bool:
        """Return whether counts of held-out labels get noise. A simulation's user has them all."""
        return not simulated or bool(self.secure_aggregation) or self.dp_sgd
