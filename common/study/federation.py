"""The settings for who takes part, and to what end."""

from common.limits import MAX_SITES
from common.study.fields import Settings, setting
from common.study.scopes import Scope

DEFAULT_SITES = 4  # over which one file is split


class FederationSettings(Settings):
    purpose: str | None = setting(
        None,
        "What the model is for, who will use it, and on whom. The report quotes it.",
        max_length=4_000,
    )
    sites: int | None = setting(
        None,
        f"How many sites take part. If unset, all provisioned ones; one file is split over "
        f"{DEFAULT_SITES}.",
        ge=1,
        le=MAX_SITES,
    )
    quorum: float = setting(0.5, "A run needs more than this share of its sites.", ge=0, le=1)
    timeout: float = setting(
        600.0, "Seconds to wait for all sites in an exchange.", Scope.FLOWER, gt=0
    )
