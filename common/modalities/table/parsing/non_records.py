"""Rows that would pass for records and are none: units, repeated headers, totals and notes."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from common.errors import UserError
from common.modalities.table.parsing.cells import MISSING, Column, Table
from common.modalities.table.parsing.layout import FIGURE
from common.modalities.table.parsing.readings import NO_VALUE, NOT_KNOWN

_NOTHING = re.compile(f"{NO_VALUE}|{NOT_KNOWN}")
_BRACKETED_OR_RULE = re.compile(r"[-–—=]{2,}|[\[(]\D+\d?[\])]")
_DASHES = re.compile(r"[-–—]+")
_UNIT = re.compile(
    r"(1(?=/)|x?10\^?|\D).*[/^].*|[%°\[(].*|[kmµμcdn]?(g|m|l|s|mol|pa|v|u)[2²]?|mm ?hg|bpm|lbs?|in"
    r"|(year|yr|month|week|day|hour|minute|min|sec|point|unit|count)s?|percent|usd|eur|[$€£hy]"
)
_SUMMARY = re.compile(
    r"(?i)((grand|overall|column) |sub[ -]?)?(totals?|totale|totaal|sum|summe|gesamt(ergebnis)?"
    r"|somme|mean|average|avg|median|sd|std\.? ?(dev)?|m(in|ax)imum|count)( \(.*\))?:?"
)
_SUMMARY_AMONG_FIGURES = re.compile(r"(?i)total\b.*|all|overall|min|max|n")


def without_units_and_summaries(table: Table, notices: list[str]) -> Table:
    if len(table.columns[0].rows) > 1 and _starts_with_units(table.columns):
        table = without_row(table, 0, "units", notices)
    while len(table.columns[0].rows) > 2 and _ends_with_summary(table.columns):
        table = without_row(table, -1, "totals", notices)
    return table


def without_row(table: Table, at: int, content: str, notices: list[str]) -> Table:
    rows = table.columns[0].rows
    notices.append(f"Passed over row {rows[at]}, which holds {content} and is no record.")
    return replace(table, columns=[column.only(rows != rows[at]) for column in table.columns])


def _usual(column: Column) -> list[str]:
    """Some cells from below the first row."""
    return [column.cell(at) for at in range(1, min(len(column.rows), 21))]


def _are_figures(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING and not _NOTHING.match(cell.lower())]
    return 2 * sum(bool(FIGURE.fullmatch(cell.strip("<>$€£%"))) for cell in present) > len(present)


def _starts_with_units(columns: list[Column]) -> bool:
    first = {column: cell for column in columns if (cell := column.cell(0)) not in MISSING}
    if len(first) > 1 and all(map(_BRACKETED_OR_RULE.fullmatch, first.values())):
        return True
    if first and len(columns) > 1 and all(_DASHES.fullmatch(cell) for cell in first.values()):
        # A dash stands for "no unit", unless it is how this table writes a missing value.
        return not any(
            pc.sum(pc.equal(each.text, cell)).as_py() > 1 for each, cell in first.items()
        )
    words = {column: cell for column, cell in first.items() if not _NOTHING.match(cell.lower())}
    if any(_are_figures([cell]) or cell in _usual(column) for column, cell in words.items()):
        return False
    over_figures = {cell.lower() for each, cell in words.items() if _are_figures(_usual(each))}
    return any(map(_UNIT.fullmatch, over_figures)) or sum(map(str.isalpha, over_figures)) > 1


def _ends_with_summary(columns: list[Column]) -> bool:
    """`Total` may also be a kind of operation, so the word alone is not enough."""
    words = (each for each in columns if each.cell(-1) and not _are_figures([each.cell(-1)]))
    word = (column := next(words, columns[0])).cell(-1)
    if not (_SUMMARY.fullmatch(word) or _SUMMARY_AMONG_FIGURES.fullmatch(word)):
        return False
    sparse = any(not each.cell(-1) and "" not in _usual(each)[:-1] for each in columns)
    once = pc.sum(pc.equal(column.text, word)).as_py() == 1
    if _are_figures(_usual(column)[:-1]):
        return bool(once and (sparse or _SUMMARY.fullmatch(word)))
    is_long = len(column.rows) > 50 and len(columns) > 1  # A lone text column has no totals.
    return bool(once and _SUMMARY.fullmatch(word) and (sparse or is_long))


def ends_with_totals(typed: dict[Column, pd.Series]) -> bool:
    """By its figures, whether or not the row says so."""
    figures = [each.to_numpy() for each in typed.values() if each.dtype.kind == "f"]
    figures = [values for values in figures if abs(values[-1]) > 0]
    sums = sum(
        np.count_nonzero(each[:-1]) > 2 and np.isclose(np.nansum(each[:-1]), each[-1], 1e-4, 0)
        for each in figures
    )
    if not sums or any(_SUMMARY.fullmatch(column.cell(-1)) for column in typed):
        return bool(sums)
    # Unlabelled, a single sum in a short table may be chance.
    sparse = any(column.cell(-2) and not column.cell(-1) for column in typed)
    return bool(2 * sums > len(figures) and (sums > 1 or (sparse and len(figures[0]) > 10)))


def refuse_second_header_and_note(typed: dict[Column, pd.Series]) -> None:
    first, *others = typed
    repeats = np.full(len(first.rows), bool(others))
    for column in (column for column in typed if repeats.any()):
        repeats &= np.asarray(pc.equal(column.text, column.name).fill_null(False))
    if repeats.any():
        raise UserError(f"row {first.rows[repeats.argmax()]} holds the header again. Delete it.")
    if len(first.rows) < 3 or typed[first].dtype != "str" or " " not in first.cell(-1):
        return
    alone = [all(pd.isna(typed[each].iloc[at]) for each in others) for at in (-2, -1)]
    after_gap = first.rows[-1] - first.rows[-2] > 1
    if alone == [False, True] and (after_gap or first.holds(" ").sum() == 1):
        raise UserError(f"row {first.rows[-1]} holds a note, not a record. Delete that row.")
