"""The mistakes that a simulation can see, since it has every site's file."""

import logging

import numpy as np

from client_app.data.classes import are_exceptions, listed, rare_labels
from common.data.dataset import Dataset
from common.errors import UserError, suggestion
from common.limits import MAX_CLASSES
from common.study import Study
from common.study.data import DataSettings
from common.study.names import value_key

log = logging.getLogger("fedlantern.simulation")


def require_recoded_sites(study: DataSettings, sites: list[str]) -> None:
    for name in study.recode:
        if value_key(name) not in map(value_key, sites):
            hint = suggestion(name, sites) or f" It may name: {', '.join(sites[:10])}."
            raise UserError(f"`recode` names no site with data of its own: '{name}'.{hint}")


def require_ignored_columns(study: DataSettings, files: list[Dataset]) -> None:
    """A misspelt name would leave in the very column that was meant to be left out."""
    for name in study.ignore:
        if all(data.column(name) is None for data in files):
            hint = suggestion(name, files[0].names)
            raise UserError(f"There is no column '{name}' to ignore.{hint}")


def require_same_columns(files: list[Dataset], tests: Dataset) -> None:
    for name, kind in files[0].kinds.items():
        needed = kind not in ("identifier", "empty") and all(
            f.column(name) is not None for f in files
        )
        if needed and tests.column(name) is None:
            raise UserError(f"The test data has no column '{name}'.")


def require_classes(study: DataSettings, files: list[Dataset]) -> None:
    where = f"The label column '{study.label}'" if study.label else "The data"
    found = len({value_key(label) for data in files for label in data.labels.unique()})
    if found < 2:
        raise UserError(f"{where} holds only one class, '{files[0].labels[0]}'. Two are needed.")
    if found > MAX_CLASSES:
        raise UserError(f"{where} holds {found:,} values, and {MAX_CLASSES} classes is the limit.")


def with_rare_labels(study: Study, named: list[str], data: Dataset) -> tuple[Dataset, list[str]]:
    """The rows to use, and the labels among them that become classes though they are too rare."""
    rare = rare_labels(data, study.min_count, named)
    if not are_exceptions(rare, len(data)):
        rare = {}
    known = set(map(value_key, [*named, *rare]))
    for label, rows in data.labels.value_counts().items():
        if value_key(str(label)) not in known:
            why = "is not a class" if study.classes else "is too rare in training to be a class"
            raise UserError(
                f"The label '{label}' ({rows} rows) {why}. List it in `classes`, or map it with "
                f"""--set 'label-map={{"{label}" = "CLASS"}}', where "" leaves its rows out."""
            )
    if rare and study.classes:
        log.warning("Left out the rows of labels that are not in `classes`: %s.", listed(rare))
        return data.take(np.flatnonzero(~data.labels.isin(rare))), []
    if rare:
        log.warning(
            "These classes are too rare to learn or score: %s. Real sites would not name them: "
            "list them in `classes`, or map them with `label-map`.",
            listed(rare),
        )
    return data, list(rare)
