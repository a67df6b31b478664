"""The one reader of tables. docs/tables.md says what it reads and what it refuses."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from common.data.origin import Origin, get_file_version
from common.errors import UserError
from common.modalities.table.parsing import non_records
from common.modalities.table.parsing.cells import RowNumbers
from common.modalities.table.parsing.column_types import typed_columns
from common.modalities.table.parsing.declared import Declared
from common.modalities.table.parsing.files import read_file
from common.modalities.table.parsing.layout import HEAD_ROWS, with_named_columns, without_blank_rows
from common.modalities.table.parsing.numbers import FLAGS
from common.modalities.table.parsing.typed_sources import read_frame
from common.modalities.table.parsing.unknowns import with_literal_classes, without_unknowns

Source = Path | pd.DataFrame


class Reading(NamedTuple):
    frame: pd.DataFrame  # each column is float64, datetime64[s] in UTC, or `str`
    # For rows' keys, which no guess or setting of what is missing may move: the cells before any.
    # Words among numbers or dates, such as `UNK`, are in a second column of the same name.
    as_written: pd.DataFrame
    notices: list[str]
    rows: RowNumbers  # as a spreadsheet would number them, for messages
    record_indices: RowNumbers  # from 0, counting the empty records that only `every_record` keeps
    origin: Origin | None  # None for a data frame


def read_table(source: Source, **declared: Any) -> pd.DataFrame:
    return read(source, Declared(**declared)).frame


def name_of(source: Source) -> str:
    return "The data frame" if isinstance(source, pd.DataFrame) else str(source)


def first_cells(source: Source, expect: Collection[str]) -> dict[str, list[str]]:
    """The texts among each column's first cells, at a small part of the cost of `read`."""
    if isinstance(source, pd.DataFrame):
        table = read_frame(source.head(HEAD_ROWS))
    else:
        table = read_file(source, Declared(expect=expect), only_start=True)
    columns = with_named_columns(table, ()).columns
    return {each.name: each.written[:HEAD_ROWS].drop_null().to_pylist() for each in columns}


def read(source: Source, declared: Declared) -> Reading:
    """Raises `UserError` if the source cannot be read, or not without guessing."""
    name = name_of(source)
    version = get_file_version(source) if isinstance(source, Path) else None
    try:
        table = (
            read_frame(source) if isinstance(source, pd.DataFrame) else read_file(source, declared)
        )
        source_rows = table.columns[0].rows if table.columns else np.arange(0)
        if table.padded:
            table = replace(table, columns=without_blank_rows(table.columns))
        table, notices = with_named_columns(table, declared.expect), list[str]()
        filled_rows = table.columns[0].rows
        table = non_records.without_units_and_summaries(table, notices)
        table = with_literal_classes(table, declared, notices)
        typed, worded = typed_columns(table, declared)
        if non_records.ends_with_totals(typed):
            table = non_records.without_row(table, -1, "totals", notices)
            typed, worded = typed_columns(table, declared)
        non_records.refuse_second_header_and_note(typed)
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    meant = without_unknowns(typed, table, declared, notices)
    frame = pd.DataFrame({column.name: meant[column] for column in typed}, copy=False)
    written = [typed[c].mask(worded[c]) if c in worded else typed[c] for c in typed]
    written += [column.as_text().where(worded[column]) for column in worded]
    as_written = pd.concat(written, axis=1).set_axis([c.name for c in [*typed, *worded]], axis=1)
    rows = table.columns[0].rows
    record_rows = _select_record_rows(source_rows, filled_rows, rows)
    if declared.every_record:
        frame = frame.set_axis(rows).reindex(pd.Index(record_rows, name="row"))
    del table, typed, worded, meant
    pa.default_memory_pool().release_unused()
    origin = None
    if isinstance(source, Path):
        skipped = np.flatnonzero(np.bincount(record_rows) == 0)
        origin = Origin(source, version, list(declared.expect), skipped)
    return Reading(
        frame,
        as_written,
        [f"{name}: {notice}" for notice in notices],
        rows,
        np.searchsorted(record_rows, rows),
        origin,
    )


def _select_record_rows(
    source_rows: RowNumbers, filled_rows: RowNumbers, data_rows: RowNumbers
) -> RowNumbers:
    """Return the row numbers of the records. This is the one definition that all commands share.

    An empty row is a record with missing values if it lies below the header and any units, and
    above the last row of data. Elsewhere it is a spreadsheet's padding.

    Args:
        source_rows: Every row below the header.
        filled_rows: Those that are not empty.
        data_rows: Those of `filled_rows` that hold neither units nor totals.
    """
    header_end = filled_rows[filled_rows < data_rows[0]].max(initial=0)
    return np.asarray(source_rows[(source_rows > header_end) & (source_rows <= data_rows[-1])])


def as_flags(column: pd.Series) -> pd.Series | None:
    """1, 0 and NaN, if every value present is a word such as yes, no, true or false."""
    flags = {value: FLAGS.get(str(value).strip().lower()) for value in column.dropna().unique()}
    return None if None in flags.values() else column.map(flags).astype("float64")
