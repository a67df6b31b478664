"""From typed columns to a dataset: its keys, the kinds of its columns, and its people."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from common.data import row_keys
from common.data.assembly import assembled, with_copies, with_group
from common.data.copies import digest_ties, find_ties
from common.data.dataset import ColumnKind, Dataset, Table
from common.data.people import linked
from common.data.recoding import recoded
from common.errors import UserError
from common.modalities.protocol import Input
from common.modalities.schema import Schema
from common.modalities.table.column_kinds import kind_of
from common.modalities.table.parsing import tables
from common.modalities.table.parsing.declared import Declared
from common.modalities.table.parsing.study_table import read_new_rows, read_training_rows
from common.modalities.table.subjects import (
    find_naming_columns,
    find_subject_columns,
    find_subject_identifiers,
)
from common.record import Array
from common.study.data import DataSettings
from common.study.names import column_key, keys_among


def takes(source: Input, study: DataSettings) -> bool:
    return True


def has_test_part(source: Input) -> bool:
    return False


def read(
    source: Input,
    study: DataSettings,
    part: str,
    site: str,
    *,
    guessing: bool,
    subject_columns: list[str] | None,
) -> Dataset:
    assert not isinstance(source, np.ndarray)
    reading = read_training_rows(source, study)
    return dataset_of(reading, study, site, guessing=guessing, subject_columns=subject_columns)


def dataset_of(
    reading: tables.Reading,
    study: DataSettings,
    site: str,
    *,
    guessing: bool,
    subject_columns: list[str] | None = None,
    digests: Array | None = None,
) -> Dataset:
    """Rows that stand for files are known, and are copies, by the `digests` of those."""
    cells = recoded(reading.frame, study, site)
    label = Table(cells, []).column(str(study.label))
    assert label is not None
    labels, table = cells.pop(str(label.name)), Table(cells, study.text)
    kinds = _kinds(cells, study)
    parts = _key_parts(reading.as_written, table, study) if digests is None else {}
    if study.id:
        hashes = _id_hashes(Table(reading.frame, []), study.id)
    elif digests is not None:
        hashes = digests
    else:
        hashes = sum(parts.values(), row_keys.content_hashes(cells.drop(columns=list(parts))))
    data = assembled(table, labels, hashes, study, kinds=kinds, key_parts=parts, digests=digests)
    data = replace(data, places=reading.record_indices, origin=reading.origin)
    data = with_group(data, study.group)
    if not guessing:
        return data
    found = find_subject_columns(data, study) if subject_columns is None else subject_columns
    found = [name for name in found if name in data.names and name not in data.person_columns]
    return _with_subjects(data, study, hashes, found)


def read_new(source: Input, study: DataSettings, schema: Schema) -> tuple[Table, pd.Index]:
    assert not isinstance(source, np.ndarray)
    cells = read_new_rows(source, study, schema)
    return Table(cells.reset_index(drop=True), study.text), cells.index


def _with_subjects(data: Dataset, study: DataSettings, hashes: Array, found: list[str]) -> Dataset:
    """Group the rows by the subject columns in `found` and by copies, and mark the identifiers."""
    cells, kinds, people = data.frame, dict(data.kinds), data.people
    for name in found:
        who, is_first = data.identities(name), not study.group and name == found[0]
        if is_first:
            # No row moves until its own person has a second, and then no later row moves them.
            repeated = (who != 0) & pd.Index(who).duplicated(keep=False)
            people = np.where(repeated, who.view(np.int64), people)
        else:
            people = linked(people, who)
        if kinds.get(name, "text") != "text":
            kinds[name] = "identifier"
    data = replace(data, people=people, kinds=kinds, person_columns=[*data.person_columns, *found])
    content = data.content_columns
    if data.digests is None:
        ties = find_ties(lambda: (cells[name] for name in content), len(data), data.text_columns)
        data = with_copies(data, ties, hashes)
    else:
        data = with_copies(data, digest_ties(data.digests), data.digests)
    declared = set(map(data.own_name, [*study.categorical, *study.numeric, *study.text]))
    undeclared = [name for name in content if name not in declared]
    kinds |= dict.fromkeys(find_subject_identifiers(data, undeclared), "identifier")
    naming = find_naming_columns(cells, kinds, data.person_columns) if study.text else []
    return replace(data, kinds=kinds, naming_columns=naming)


def _key_parts(written: pd.DataFrame, table: Table, study: DataSettings) -> dict[str, Array]:
    """Keys follow the cells as written, so that no setting moves them. For the same reason,
    ignored columns are typed like the rest where they can be."""
    parts, ignored = {}, set(map(table.own_name, study.ignore))
    spellings = Counter(map(column_key, table.names))
    for name in table.names:
        own = written[[name]]
        if name in ignored:
            with suppress(UserError):
                declared = Declared(decimal=study.decimal, dates=study.dates)
                typed = tables.read(own, declared).as_written
                own = typed if len(typed) == len(own) else own
        if spellings[column_key(name)] > 1:  # or `b` and `B` could swap their cells unnoticed
            parts[name] = row_keys.content_hashes(own) * (row_keys.digest(name.encode()) | 1)
        elif not own.equals(table.frame[[name]]):
            parts[name] = row_keys.content_hashes(own)
    return parts


def _kinds(cells: pd.DataFrame, study: DataSettings) -> dict[str, ColumnKind]:
    key = keys_among(cells.columns)
    declared: dict[str, ColumnKind] = {key(name): "category" for name in study.categorical}
    declared |= {key(name): "number" for name in study.numeric}
    declared |= {key(name): "text" for name in study.text}
    unmodelled = set(map(key, study.unmodelled))
    # `--set ignore=a,b` may have meant one column.
    unmodelled |= {key(n) for n in cells.columns if {*map(key, n.split(","))} <= unmodelled}
    wanted = set(map(key, [*study.columns, *study.text]))
    return {
        name: declared.get(key(name)) or kind_of(name, cells[name])
        for name in cells.columns
        if (key(name) not in unmodelled and (key(name) in wanted or not study.columns))
        or study.only_groups(name)
    }


def _id_hashes(table: Table, name: str) -> Array:
    ids = table.column(name)
    assert ids is not None
    if ids.isna().any():
        raise UserError(f"The id column '{name}' is empty in data row {ids.isna().argmax() + 1}.")
    hashes = row_keys.id_hashes(ids)
    repeated = ids[pd.Index(hashes).duplicated()]
    if len(repeated):
        raise UserError(
            f"The id column '{name}' holds '{repeated.iloc[0]}' more than once. "
            "If it names a person with several rows, give it as --group instead."
        )
    return hashes
