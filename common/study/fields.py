"""How a setting is declared, and how a wrong one is explained."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from common.errors import UserError, suggestion
from common.study.scopes import Scope


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float | Path) else value


def as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | Path) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(as_list)]


def setting(default: Any, description: str, scope: Scope | None = None, **bounds: Any) -> Any:
    """Declare a setting. It applies only within `scope`, or everywhere if that is None."""
    field = Field(default, description=description, **bounds)
    if scope:
        field.metadata.append(scope)
    return field


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        alias_generator=lambda name: name.replace("_", "-"),
        serialize_by_alias=True,
        validate_by_name=True,
    )


def checked[S: Settings](kind: type[S], values: Mapping[str, object]) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise UserError(_first_problem(error, kind)) from None


def _first_problem(error: ValidationError, kind: type[BaseModel]) -> str:
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return f"The settings do not fit together: {reason}."
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        known = [field.alias or name for name, field in kind.model_fields.items()]
        return f"There is no setting '{key}'.{suggestion(key, known)}"
    return f"The setting '{key}' cannot be {problem['input']!r}: {reason[0].lower()}{reason[1:]}."
