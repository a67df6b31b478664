"""Where each setting applies, and the error for one that is set where it does not."""

import logging
from enum import Enum

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from common.errors import UserError

log = logging.getLogger("fedlantern.study")


class Scope(Enum):
    """A condition under which a setting has an effect. Its value completes "applies only to"."""

    SIMULATION = "simulations"
    DEPLOYMENT = "training over real sites"
    FLOWER = "real sites and `--engine flower`"
    TRAINING = "training"
    COLUMNS = "tables and image manifests"
    IMAGES = "images"


def get_scope(field: FieldInfo) -> Scope | None:
    """Return the scope that a setting declares, or None if it applies everywhere."""
    return next((item for item in field.metadata if isinstance(item, Scope)), None)


def find_inapplicable_settings(settings: BaseModel, *absent_scopes: Scope) -> dict[str, Scope]:
    """Find the settings that differ from their defaults, and need one of `absent_scopes`.

    A default value never counts, because a run directory's study.toml lists every setting.

    Returns:
        By the key that users write, the absent scope that the setting needs.
    """
    return {
        field.alias or name: scope
        for name, field in type(settings).model_fields.items()
        if (scope := get_scope(field))
        and scope in absent_scopes
        and getattr(settings, name) not in (field.default, "")  # `--set KEY=` unsets a text
    }


def require_applicable_settings(
    settings: BaseModel, *absent_scopes: Scope, resuming: bool = False
) -> None:
    """Raise a `UserError` that names every setting which would have no effect.

    Args:
        settings: The study, as its user gave it.
        absent_scopes: The scopes that do not hold for this run.
        resuming: Log a warning instead, so that no run is kept from going on with the study that
            it began with.
    """
    keys_by_scope: dict[Scope, list[str]] = {}
    for key, scope in find_inapplicable_settings(settings, *absent_scopes).items():
        keys_by_scope.setdefault(scope, []).append(f"'{key}'")
    if not keys_by_scope:
        return
    reasons = "; ".join(
        f"{', '.join(keys)} {'applies' if len(keys) == 1 else 'apply'} only to {scope.value}"
        for scope, keys in keys_by_scope.items()
    )
    if not resuming:
        raise UserError(f"Remove the settings that have no effect here: {reasons}.")
    log.warning("Some settings have no effect here: %s.", reasons)
