"""A table, read under a study's settings: in training, and in the same way for predictions."""

import logging
from typing import Any

import pandas as pd

from common.errors import UserError
from common.modalities.schema import NumberColumn, Schema
from common.modalities.table.parsing.declared import Declared
from common.modalities.table.parsing.tables import Reading, Source, read
from common.study.data import DataSettings
from common.study.names import keys_among

log = logging.getLogger("fedlantern.data")


def read_cells(source: Source, study: DataSettings) -> pd.DataFrame:
    """With sentinels left as they are, so that these cells give the same keys as their source."""
    return read_training_rows(source, study, guessing=False).frame


def read_training_rows(source: Source, study: DataSettings, *, guessing: bool = True) -> Reading:
    if not study.label:
        raise UserError("Say which column to predict, with --label.")
    names = [study.label, study.id, study.group, study.split_column, *study.text]
    verbatim = [*filter(None, names), *study.categorical]
    with_own_codes = study.missing if isinstance(study.missing, dict) else ()
    return _read(
        source,
        study,
        expect=[*verbatim, *study.columns, *study.numeric, *study.subgroups, *with_own_codes],
        verbatim=verbatim,
        ignore=[name for name in study.ignore if not study.only_groups(name)],
        numeric=study.numeric,
        guessing=guessing,
        classes={study.label: study.classes and [*study.classes, *study.label_map]},
    )


def read_new_rows(source: Source, study: DataSettings, schema: Schema) -> pd.DataFrame:
    """Every record, indexed by its row, with each column read as the model knows it."""

    def named(kind: str) -> list[str]:
        return [column.name for column in schema.columns if column.kind == kind]

    names = [column.name for column in schema.columns]
    cells = _read(
        source,
        study,
        expect=[*names, *study.text],
        verbatim=[*named("category"), *study.text],
        ignore=[*study.unmodelled, schema.label, *schema.left_out],
        numeric=named("number"),
        dated=named("date"),
        classes={schema.label: schema.classes},
        trained={each.name: each for each in schema.columns if isinstance(each, NumberColumn)},
        every_record=True,
    ).frame
    key = keys_among(names)  # so that `b` does not stand in for `B` too
    if lacking := set(map(key, names)).difference(map(key, cells.columns)):
        raise UserError(f"The rows have no column '{min(lacking)}', in that letter case.")
    return cells


def _read(source: Source, study: DataSettings, **roles: Any) -> Reading:
    settings = study.model_dump(include={"decimal", "dates", "missing"})
    keys = [name for name in study.unmodelled if name != study.date_column]
    reading = read(source, Declared(keys=keys, **settings, **roles))
    for notice in reading.notices:
        log.warning("%s", notice)
    return reading
