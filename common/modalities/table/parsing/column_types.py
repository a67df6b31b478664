"""Which columns are numbers, dates or text, and their values as such."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from common import limits
from common.modalities.table.parsing import dates, numbers
from common.modalities.table.parsing.cells import Column, Floats, Mask, Table
from common.modalities.table.parsing.declared import Declared
from common.modalities.table.parsing.readings import Readings

Typed = dict[Column, pd.Series]

_PLAINLY_DECIMAL = r"\.(\d{1,2}|\d{4,})\b|\b0\.|\d{4}\."
_WHICH_MARK = "may have a decimal mark or a thousands mark. Give --set decimal=, or --set decimal=."
_WHICH_ORDER = (
    "may be day first or month first. Give --set dates=day-first or --set dates=month-first"
)


def typed_columns(table: Table, declared: Declared) -> tuple[Typed, dict[Column, Mask]]:
    """Each column's values, and the cells where words such as `UNK` or `<0.1` gave way to them."""
    ignored, as_dates, as_numbers = map(
        table.named, [declared.ignore, declared.dated, declared.numeric]
    )
    unparsed = ignored | table.named([*declared.verbatim, *table.coded])
    parsed = [column for column in table.columns if column not in unparsed]
    plain = _plain_columns([column for column in parsed if column not in as_dates])
    missing = declared.missing_in(table)
    numeric: list[Readings] = []
    dated: list[Readings] = []
    codes: Typed = {}
    for column in (column for column in parsed if column not in plain):
        read = partial(Readings, column, missing=missing[column])
        if column in as_dates:
            found = read(dates.parse_dates_and_serials, dates.from_numbers(column.stored_numbers))
            dated.append(_without_strays(found, "a date", known=True))
        elif column in as_numbers:
            found = read(numbers.parse_numbers_and_flags, column.stored_numbers)
            numeric.append(_without_strays(found, "a number", known=True))
        elif (found := read(numbers.parse_numbers, column.stored_numbers)).fits:
            if not found.are_codes:
                numeric.append(_without_strays(found, "a number"))
            elif not (found.misfits | found.worded).any():
                codes[column] = column.as_text().mask(np.isnan(found.under(".")))
        elif (found := read(dates.parse_dates, np.full(len(column.rows), np.nan))).fits:
            dated.append(_without_strays(found, "a date"))

    values = _settled_numbers(plain, numeric, declared.decimal, table.separator)
    for column in values:
        if (infinite := np.isinf(values[column])).any():
            raise column.refusal(infinite, "is infinite. Correct or empty the cell.")
    orders = set[str]().union(*(each.evidence for each in dated))
    for each in dated:
        values[each.column] = each.settled(declared.dates, orders, _WHICH_ORDER).astype("M8[s]")
    typed = codes | {column: pd.Series(each, copy=False) for column, each in values.items()}
    for column in (column for column in table.columns if column not in typed):
        if column not in ignored:
            _refuse_long_cells(column)
        typed[column] = column.as_text()
    worded = {each.column: each.worded for each in numeric + dated if each.worded.any()}
    return {column: typed[column] for column in table.columns}, worded


def _plain_columns(columns: list[Column]) -> dict[Column, Floats]:
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        found = zip(columns, pool.map(numbers.plain_numbers, columns), strict=True)
        return {column: values for column, values in found if values is not None}


def _without_strays(readings: Readings, kind: str, known: bool = False) -> Readings:
    if not readings.misfits.any():
        return readings
    name = readings.column.name
    fix = (
        "Correct it, list it in `missing` if it means not known, or delete a row that is no record."
    )
    if not known:
        fix += f" If the column is not meant so, give --set categorical={name} or --ignore {name}"
    reason = "which this column must hold" if known else "unlike the rest of the column"
    raise readings.column.refusal(readings.misfits, f"is not {kind}, {reason}. {fix}")


def _refuse_long_cells(column: Column) -> None:
    long = np.asarray(pc.utf8_length(column.text).fill_null(0)) > limits.MAX_CELL_CHARACTERS
    if long.any():
        raise column.refusal(
            long,
            f"has more than {limits.MAX_CELL_CHARACTERS:,} characters. "
            f"Shorten it, or give --ignore {column.name}",
        )


def _settled_numbers(
    plain: dict[Column, Floats], others: list[Readings], setting: str | None, separator: str | None
) -> dict[Column, np.ndarray]:
    # Where semicolons separate, 950.000 is likely a whole number, unless a value shows otherwise.
    in_doubt = separator == ";" and not any(
        column.holds(_PLAINLY_DECIMAL).any() for column in plain
    )
    if setting == "," or in_doubt or any(readings.column.holds(",").any() for readings in others):
        # Beside commas, a plain 1.234 needs a second look, and a plain 12.5 is evidence.
        pointed = [column for column in plain if column.holds(r"\.").any()]
        others = others + [Readings(c, numbers.parse_numbers, c.stored_numbers) for c in pointed]
    marks = set[str]().union(*(readings.evidence for readings in others))
    points_are_decimal = ("," not in marks and not in_doubt) or (
        separator == "," and not any(r.column.holds(r"\d\.\d{3}[.,]\d").any() for r in others)
    )
    return plain | {
        readings.column: readings.settled(
            setting,
            {"."} if points_are_decimal and not readings.column.holds(",").any() else marks,
            _WHICH_MARK,
        )
        for readings in others
    }
