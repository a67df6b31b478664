"""Open queries as a CSV file or workbook to fill in, and the answers read back from one."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from common.data import row_keys
from common.data.dataset import Table
from common.errors import UserError
from common.files import csv_text
from common.modalities.table.parsing.tables import read_table
from common.study.names import column_key
from fedlantern.labelling.intake import ROW, Answer
from fedlantern.labelling.task import Task, row_key, row_name

LABEL = "label"


def _grid(task: Task, rows: list[int]) -> list[list[str]]:
    names = [
        name
        for name in task.site_data.training.names
        if name != "image" or task.site_data.training.has_cells
    ]
    header = [f"{name} (data)" if column_key(name) == LABEL else name for name in names]
    lines = [[*header, LABEL, ROW]]
    for row in rows:
        shown = task.show(row, with_image=False)
        lines.append([*((shown.fields | shown.texts)[name] for name in names), "", row_name(row)])
    return lines


def as_csv(task: Task, rows: list[int]) -> bytes:
    """With a byte-order mark where it is needed, without which Excel garbles accents."""
    text = csv_text(_grid(task, rows))
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def as_workbook(task: Task, rows: list[int]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.utils import get_column_letter, quote_sheetname
    from openpyxl.worksheet.datavalidation import DataValidation

    book, grid = Workbook(), _grid(task, rows)
    queries, classes = book.worksheets[0], book.create_sheet("Classes")
    queries.title, queries.freeze_panes = "Queries", "A2"
    for sheet, lines in [(queries, grid), (classes, [[name] for name in task.classes])]:
        for r, line in enumerate(lines, start=1):
            for c, text in enumerate(line, start=1):
                if text:
                    # Typed as text after it is set, or one that starts with = becomes a formula.
                    sheet.cell(r, c, ILLEGAL_CHARACTERS_RE.sub(" ", text)).data_type = "s"
    for c, column in enumerate(zip(*grid, strict=True), start=1):
        queries.column_dimensions[get_column_letter(c)].width = min(
            60, max(12, *map(len, column)) + 2
        )
    choices = f"{quote_sheetname(classes.title)}!$A$1:$A${len(task.classes)}"
    menu, letter = DataValidation("list", choices), get_column_letter(len(grid[0]) - 1)
    menu.add(f"{letter}2:{letter}{max(len(grid), 2)}")
    queries.add_data_validation(menu)
    book.save(content := io.BytesIO())
    return content.getvalue()


def read_answers(task: Task, file: Path, who: str) -> list[Answer]:
    """Rows are found by their `fedlantern_row` column or, without it, by the study's id column."""
    id_column = task.join.study.id
    own = [name for name in task.site_data.training.names if column_key(name) != LABEL]
    unread = [*own, f"{LABEL} (data)"]
    roles = {"verbatim": [LABEL, ROW], "ignore": unread, "classes": {LABEL: task.classes}}
    table = Table(read_table(file, expect=[LABEL], **roles), [])
    labels, names = table.column(LABEL), table.column(ROW)
    if names is not None:
        keys = [row_key(name) for name in names.fillna("")]
    elif id_column and (names := table.column(id_column)) is not None:
        keys = row_keys.mix(row_keys.id_hashes(names)).view(np.int64).tolist()
    else:
        raise UserError(f"{file} has no column '{ROW}', which says what row each label is for.")
    assert labels is not None
    if labels.isna().all():
        raise UserError(f"Nothing was imported: the column '{LABEL}' of {file} is empty.")
    return [
        Answer(str(name), key, label, who)
        for name, key, label in zip(names.fillna(""), keys, labels, strict=True)
        if pd.notna(label)
    ]
