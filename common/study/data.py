"""The settings by which a site's rows are read."""

import re
from datetime import date
from typing import Literal, Self

from pydantic import field_validator, model_validator

from common.limits import MAX_CLASSES
from common.study.fields import Settings, Text, Texts, setting
from common.study.names import column_key, value_key
from common.study.scopes import Scope


class DataSettings(Settings):
    label: Text | None = setting(None, "The column to predict. Images need none.")
    classes: Texts = setting(
        [], "The classes. If empty, those that sites report.", max_length=MAX_CLASSES
    )
    positive: Text | None = setting(
        None, "Of two classes, the one that sensitivity and signs are about. If unset, the rarer."
    )
    label_map: dict[Text, Text] = setting(
        {}, 'Label values to read as another class, such as `{2 = "1"}`; `""` is unlabelled.'
    )
    id: Text | None = setting(
        None, "A column that names each row. It is never modelled.", Scope.COLUMNS
    )
    group: Text | None = setting(
        None,
        "A column, such as a patient number, whose rows stay on one side of a hold-out. For "
        "images, `folder` or a pattern in the file names. If unset, it is looked for.",
    )
    hold_out: str | None = setting(
        None,
        "`after:COLUMN:2024-12-31` trains on the rows up to that day, and scores on later ones. If "
        "unset, rows are held out at random.",
        Scope.COLUMNS,
    )
    ignore: Texts = setting([], "Columns to leave out.", Scope.COLUMNS)
    columns: Texts = setting(
        [],
        "The columns that every site must have, and no others. If empty, those that most have.",
        Scope.COLUMNS,
    )
    subgroups: Texts = setting(
        [],
        "Columns by which scores are also given. A number is cut at round values. They may be in "
        "`ignore`.",
        Scope.COLUMNS,
        max_length=20,
    )
    text: Texts = setting([], "Columns of free text.", Scope.COLUMNS)
    categorical: Texts = setting(
        [], "Columns to read as categories though they look numeric.", Scope.COLUMNS
    )
    numeric: Texts = setting([], "Columns to keep as numbers, whatever is guessed.", Scope.COLUMNS)
    missing: Texts | dict[Text, Texts] = setting(
        [],
        'Values that mean "not known": `[-999, "UNK"]`, or by column, `{chol = [0]}`.',
        Scope.COLUMNS,
    )
    recode: dict[Text, dict[Text, float | dict[Text, Text]]] = setting(
        {},
        "By site and column, a factor or other codes: `{south = {glucose = 0.0555, sex = {1 = "
        '"m", 2 = "f"}}}`. A factor of 1, or `{}`, says that the site really differs.',
    )
    decimal: Literal[".", ","] | None = setting(
        None, "The decimal mark, if a file is ambiguous.", Scope.COLUMNS
    )
    dates: Literal["day-first", "month-first"] | None = setting(
        None, "The order of dates, if a file is ambiguous.", Scope.COLUMNS
    )
    image_size: int | None = setting(
        None,
        "The side to which images are scaled. If unset, their own, up to 64.",
        Scope.IMAGES,
        ge=8,
        le=256,
    )
    split: str = setting("iid", "`iid`, `dirichlet:ALPHA` or `column:NAME`.", Scope.SIMULATION)

    @field_validator("split")
    @classmethod
    def _known_split(cls, split: str) -> str:
        kind, _, argument = split.partition(":")
        is_alpha = re.fullmatch(r"\d*\.?\d+(e-?\d)?", argument) and float(argument) > 0
        if split == "iid" or (kind == "dirichlet" and is_alpha) or (kind == "column" and argument):
            return split
        raise ValueError("use iid, dirichlet:ALPHA with ALPHA above 0, or column:NAME")

    @field_validator("hold_out")
    @classmethod
    def _known_hold_out(cls, hold_out: str | None) -> str | None:
        if hold_out is not None:
            if not re.fullmatch(r"after:.+:\d{4}-\d\d-\d\d", hold_out):
                raise ValueError("use after:COLUMN:DATE, with a date such as 2024-12-31")
            date.fromisoformat(hold_out[-10:])
        return hold_out

    @model_validator(mode="after")
    def _roles_differ(self) -> Self:
        if len({value_key(name) for name in self.classes}) < len(self.classes):
            raise ValueError("'classes' names one class twice")
        if len(self.classes) == 1:
            raise ValueError("'classes' needs two classes or more")
        roles = set(map(column_key, [self.id or "", self.group or "", *self.text]))
        roles.add(column_key(self.date_column or ""))
        listed = [*self.ignore, *self.columns]  # where `Y` may be another column than `y`
        if self.label and (column_key(self.label) in roles or self.label in listed):
            raise ValueError(f"the label column '{self.label}' has a second role")
        if set(map(column_key, self.subgroups)) & {*roles, column_key(self.label or "")}:
            raise ValueError("'subgroups' cannot name the label, the id, the group or a text")
        return self

    @property
    def split_column(self) -> str | None:
        kind, _, column = self.split.partition(":")
        return column if kind == "column" else None

    @property
    def date_column(self) -> str | None:
        return self.hold_out and self.hold_out.removeprefix("after:").rpartition(":")[0]

    @property
    def last_training_day(self) -> str | None:
        return self.hold_out and self.hold_out.rpartition(":")[2]

    @property
    def unmodelled(self) -> list[str]:
        roles = [self.id, self.group, self.split_column, self.date_column]
        return [*filter(None, roles), *self.ignore]

    def only_groups(self, name: str) -> bool:
        """Whether this column is read for `subgroups`, and not modelled."""

        def among(names: list[str]) -> bool:
            return column_key(name) in map(column_key, names)

        is_modelled = not among(self.unmodelled) and (among(self.columns) or not self.columns)
        return among(self.subgroups) and not is_modelled
