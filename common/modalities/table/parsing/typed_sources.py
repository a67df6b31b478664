"""Sources whose cells carry types: workbooks, Parquet files and data frames."""

import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from common.errors import UserError
from common.modalities.table.parsing.cells import Column, Table, check_size, spell
from common.modalities.table.parsing.layout import HEAD_ROWS, find_header, matches

_BATCH_ROWS = 8_192
_SAVED_INDEX = "__index_level_"
_ARROW_DTYPES = re.compile(r"str|bool|u?int\d|float(32|64)|datetime", re.IGNORECASE)


def read_workbook(data: bytes, expect: Collection[str], *, only_start: bool = False) -> Table:
    """The sheet with most of the expected columns; of several such, the largest."""
    from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

    def head(sheet: CalamineSheet) -> list[list[str]]:
        check_size(columns=sheet.width)
        rows = sheet.to_python(skip_empty_area=False, nrows=HEAD_ROWS)
        return [[spell(cell) for cell in row] for row in rows]

    def merit(sheet: CalamineSheet) -> tuple[int, int]:
        found = max((matches(row, expect) for row in head(sheet)), default=0)
        return found, sheet.height * sheet.width

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in shown)
        sheet = max(sheets, key=merit)
    except (CalamineError, ValueError) as error:
        raise UserError(f"is not a readable workbook ({error}). Save it again.") from error
    header = find_header(head(sheet), expect)
    wanted = header + HEAD_ROWS if only_start else None
    names, *body = sheet.to_python(skip_empty_area=False, nrows=wanted)[header:]
    check_size(rows=len(body))
    rows = np.arange(len(body)) + header + 2
    columns = [
        Column.from_objects(spell(name), rows, [row[position] for row in body])
        for position, name in enumerate(names)
    ]
    return Table(columns, padded=True)


def read_parquet(source: Path | bytes, *, only_start: bool = False) -> Table:
    """A column at a time, so that no more than one is ever held twice."""
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(source if isinstance(source, Path) else pa.py_buffer(source))
    check_size(rows=file.metadata.num_rows, columns=len(file.schema_arrow))
    if not file.metadata.num_rows:
        raise UserError("has a header but no rows.")
    if only_start:
        return next(read_parquet_chunks(source, HEAD_ROWS))
    rows, columns, size = np.arange(file.metadata.num_rows) + 1, [], 0
    for name in dict.fromkeys(file.schema_arrow.names):
        if not name.startswith(_SAVED_INDEX):
            batches = []
            for batch in file.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
                batches.append(batch)
                check_size(size=(size := size + batch.nbytes))
            for at, field in enumerate(batches[0].schema):
                if field.name == name:
                    cells = pa.chunked_array([batch[at] for batch in batches])
                    columns.append(Column.from_arrow(spell(name), rows, cells))
    return Table(columns)


def read_parquet_chunks(source: Path | bytes, row_count: int = _BATCH_ROWS) -> Iterator[Table]:
    """The file's rows in order, at most `row_count` at a time."""
    from pyarrow.parquet import ParquetFile

    readable, first_row = source if isinstance(source, Path) else pa.py_buffer(source), 1
    file = ParquetFile(readable, buffer_size=2**16, pre_buffer=False)
    for batch in file.iter_batches(row_count, use_threads=False):
        rows = np.arange(len(batch)) + first_row
        first_row += len(batch)
        yield Table(
            [
                Column.from_arrow(spell(name), rows, pa.chunked_array([cells]))
                for name, cells in zip(batch.schema.names, batch.columns, strict=True)
                if not name.startswith(_SAVED_INDEX)
            ]
        )


def read_frame(frame: pd.DataFrame) -> Table:
    check_size(rows=len(frame), columns=len(frame.columns))
    rows = np.arange(len(frame)) + 1
    columns = []
    for name, series in frame.items():
        if _ARROW_DTYPES.match(series.dtype.name):
            cells = pa.table({"cells": series})["cells"]
            columns.append(Column.from_arrow(spell(name), rows, cells))
        else:
            columns.append(Column.from_objects(spell(name), rows, series.tolist()))
    return Table(columns)
