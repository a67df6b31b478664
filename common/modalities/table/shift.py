"""Cells to predict that are unlike those that the model was trained on."""

import re
from collections.abc import Iterator
from functools import reduce

import numpy as np
import pandas as pd

from common.data.dataset import Table
from common.modalities.protocol import Finding
from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.modalities.shift import FEW_ROWS, significant
from common.modalities.table.values import as_numbers, category_numbers
from common.record import Array
from common.study.names import value_key

RARE_CATEGORIES_LEARNED = 0.02  # from this share of the training rows
SCALES_USUAL = 2.33  # the 99th percentile of a normal distribution
FAR_TAILS, FAR_SCALES = 7, 15
ABSURD = 10  # times as far


def column_shifts(table: Table, schema: Schema) -> Iterator[Finding]:
    yield from _empty_cells(table, schema)
    for column, shares in _columns(schema):
        cells = _cells_of(table, column.name)
        if isinstance(column, CategoryColumn):
            yield from _unknown_categories(cells, column, shares)
        else:
            yield from _unusual_numbers(as_numbers(cells), column)


def _columns(schema: Schema) -> Iterator[tuple[NumberColumn | CategoryColumn, list[float]]]:
    """With its inputs' means: for a category or a missing value, its share of training rows."""
    for column, first in zip(schema.columns, schema.features.first_input, strict=False):
        yield column, schema.centres[first : first + column.width]


def _cells_of(table: Table, name: str) -> pd.Series:
    cells = table.column(name)
    assert cells is not None
    return cells


def _empty_cells(table: Table, schema: Schema) -> Iterator[Finding]:
    used = [*(column.name for column in schema.columns), *table.text_columns]
    gaps = {name: np.asarray(_cells_of(table, name).array.isna()) for name in used}
    empty = reduce(np.logical_and, gaps.values(), np.full(len(table), not schema.image))
    yield Finding(empty, "nothing is filled in", "nothing that the model uses is filled in.")

    unlearned, names = np.zeros(len(table), bool), list[str]()
    for column, shares in _columns(schema):
        missing = gaps[column.name] & ~empty
        if not column.marks_missing and missing.any():
            unlearned, names = unlearned | missing, [*names, column.name]
            yield Finding(missing, f"{column.name} is empty", None)
        elif shares and significant(missing, (1 + shares[-1]) / 2):
            warning = f"'{column.name}' is empty. In training, that share was {shares[-1]:.0%}."
            yield Finding(missing, f"{column.name} is empty", warning)
    warning = (
        f"a value is empty that was always or nearly always there in training: {_some(names)}."
    )
    yield Finding(unlearned, None, warning)


def _unknown_categories(
    cells: pd.Series, column: CategoryColumn, shares: list[float]
) -> Iterator[Finding]:
    """Values too rare to name were in training too, so as many of them again are no surprise."""
    unknown = cells.notna().to_numpy() & (category_numbers(cells, column) < 0)
    if not unknown.any():
        return
    rare = max(1 - sum(shares), 0) if shares else 0
    surprising = rare < 1e-4 or significant(unknown, min(2 * rare, (1 + rare) / 2))
    if not surprising:
        known = set(map(_letters, column.categories))
        respelt = [value for value in cells[unknown].unique() if _letters(value) in known]
        if rare >= RARE_CATEGORIES_LEARNED:
            unknown = cells.isin(respelt).to_numpy()
        surprising = bool(respelt)
    values = cells[unknown].value_counts().index.tolist()
    warning = (
        f"'{column.name}' has a value that the model does not know: {_some(values)}. "
        f"It knows {_some(column.categories)}."
    )
    yield Finding(unknown, f"{column.name} is an unknown value", warning if surprising else None)


def _letters(value: str) -> str:
    """Equal for `north` and `North.`, but not for `1.1` and `11`, or `A+` and `A-`."""
    return re.sub(r"(?<!\d)\.|\.(?!\d)|[\s;:_'\"*]|\b-(?=\D)", "", value_key(value))


def _some(values: list[str]) -> str:
    shown = [f"'{value[:40]}'" for value in values[:6]]
    return ", ".join(shown) + " and others" * (len(values) > len(shown))


def _unusual_numbers(values: Array, column: NumberColumn) -> Iterator[Finding]:
    if column.is_flag:
        other = (values != 0) & (values != 1) & ~np.isnan(values)
        warning = f"'{column.name}' is neither 0 nor 1, as it was in training. Check its coding."
        yield Finding(other, f"{column.name} is neither 0 nor 1", warning)
        return
    reach = SCALES_USUAL * column.scale
    low, high = column.usual or (column.mean - reach, column.mean + reach)
    for sign, end, side in (-1, low, "low"), (1, high, "high"):
        distances, tail = sign * (values - column.mean), sign * (end - column.mean)
        far = max(FAR_TAILS * tail, FAR_SCALES * column.scale)
        rows = distances > far
        if sign < 0 and column.kind == "number" and high < 5 * low:
            rows |= (values > 0) & (values < low / 5)  # a larger unit is only a few scales away
        surprising = rows.mean() > FEW_ROWS or bool((distances > ABSURD * far).any())
        # New rows are later than the training rows as a matter of course.
        for fence, allowed in _fences(column, tail) if column.kind == "number" else ():
            if significant(distances > fence, allowed):
                rows, surprising = rows | (distances > fence), True
        if rows.any():
            example, *usual = (_shown(v, column) for v in (np.median(values[rows]), low, high))
            warning = (
                f"'{column.name}' is unusually {side}, about {example}. Its usual range in "
                f"training was about {usual[0]} to {usual[1]}. Check its unit and its codes."
            )
            yield Finding(
                rows, f"{column.name} is unusually {side}", warning if surprising else None
            )


def _fences(column: NumberColumn, tail: float) -> list[tuple[float, float]]:
    """Distances from the centre, each with a share of rows that may well lie beyond it."""
    if column.usual:
        return [(tail, 0.25)]
    # By Cantelli's inequality, at most 50% and 20% do, whatever the distribution.
    return [(column.scale, 0.75), (2 * column.scale, 0.3)]


def _shown(value: float, column: NumberColumn) -> str:
    if column.kind == "date":
        return str(np.datetime64(round(value), "D"))
    decimals = 1 - int(np.floor(np.log10(column.scale)))
    return f"{round(value, decimals) or float(f'{value:.2g}'):.12g}"
