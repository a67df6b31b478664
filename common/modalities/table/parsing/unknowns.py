"""Values that mean "not known", and those that only seem to."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from common.modalities.schema import CategoryColumn, NumberColumn
from common.modalities.table.parsing import sentinels
from common.modalities.table.parsing.cells import MISSING, TEXT, Column, Mask, Table
from common.modalities.table.parsing.declared import Declared
from common.study.data import DataSettings
from common.study.names import value_key

_REGIONS = {
    "EU",
    "EMEA",
    "APAC",
    "APJ",
    "LATAM",
    "MEA",
    "MENA",
    "ANZ",
    "AS",
    "OC",
    "US",
    "UK",
    "ZA",
}
_COLUMNS_SHOWN = 10


def with_literal_classes(table: Table, declared: Declared, notices: list[str]) -> Table:
    """`NA` is a class if it is declared, or among regions, or among codes and empty cells."""
    literal = {}
    for column, name in table.named(declared.classes).items():
        known = set(map(value_key, declared.classes[name]))
        literal[column] = {word for word in MISSING if word and value_key(word) in known}
        found = set() if known else set(column.text.unique().fill_null("").to_pylist())
        codes = found - MISSING
        if "NA" in found and codes and all(re.fullmatch("[A-Z]{2,5}", code) for code in codes):
            is_class = bool("" in found or codes & _REGIONS)
            literal[column] = {"NA"} if is_class else set()
            meaning = "a class" if is_class else "no label"
            notices.append(f"Read NA in '{column.name}' as {meaning}. If it is not, set `classes`.")
    return replace(table, columns=[replace(c, literal=literal.get(c, ())) for c in table.columns])


def without_unknowns(
    typed: dict[Column, pd.Series], table: Table, declared: Declared, notices: list[str]
) -> dict[Column, pd.Series]:
    """An empty `missing` for a column says that none of its numbers or dates is a sentinel."""
    missing, trained = declared.missing_in(table), table.named(declared.trained)
    by_column = table.named(declared.missing if isinstance(declared.missing, dict) else ())
    meant, counts = {}, []
    for column, values in typed.items():
        listed = _listed(column, values, missing[column])
        meant[column] = values = values.mask(listed) if listed.any() else values
        if values.dtype == "str":
            continue
        known = declared.trained[trained[column]] if column in trained else None
        # Rows to predict are never judged by one another.
        judged = declared.guessing and (known or not declared.every_record)
        if judged and (missing[column] or column not in by_column):
            meant[column] = values = sentinels.without_sentinels(values, known)
        if judged and values.dtype.kind == "M":
            meant[column] = sentinels.in_the_right_century(values, column, known)
        if (guessed := values.isna().to_numpy() & ~listed).any():
            # The other marks are what programs write for an empty cell.
            cells = replace(column.only(guessed), literal=["n/a", "N/A"]).as_text().value_counts()
            if len(cells):
                counts.append(f"{cells.sum():,} in '{column.name}' ({', '.join(cells.index[:3])})")
    if counts:
        more = f", and more in {len(counts[_COLUMNS_SHOWN:])} other columns"
        notices.append(
            f"Read cells as missing: {', '.join(counts[:_COLUMNS_SHOWN])}"
            f"{more * (len(counts) > _COLUMNS_SHOWN)}. List such values in the setting `missing`; "
            "or, where a number is real, give --set 'missing={COLUMN=[]}'."
        )
    return meant


def unknown_values(
    column: NumberColumn | CategoryColumn, study: DataSettings
) -> tuple[list[str], list[float]]:
    """What `without_unknowns` takes from a trained column: words, and numbers or days."""
    trained = {column.name: column} if isinstance(column, NumberColumn) else {}
    declared = Declared(missing=study.missing, trained=trained, every_record=True)
    named = Column.from_objects(column.name, np.arange(0), [])
    words = sorted(declared.missing_in(Table([named]))[named])
    if not trained:
        return words, []
    dated = column.kind == "date"
    codes = sentinels.usual_codes(dated=dated)
    listed = _values_of(words, dated=dated).to_numpy("M8[D]" if dated else float).astype(float)
    suspects = np.append(codes, listed)
    values = pd.Series(suspects.astype("M8[D]") if dated else suspects)
    cells = Column.from_objects(column.name, np.arange(len(values)), values.tolist())
    known = without_unknowns({cells: values}, Table([cells]), declared, [])[cells]
    return words, suspects[known.isna()].tolist()


def _values_of(words: Collection[str], *, dated: bool) -> pd.Series:
    keys = pd.Series(list(map(value_key, words)))
    if dated:
        return pd.to_datetime(keys, format="%Y-%m-%d", errors="coerce").dropna()
    return pd.to_numeric(keys, errors="coerce").dropna()


def _listed(column: Column, values: pd.Series, words: Collection[str]) -> Mask:
    """The cells that are one of these words, or have the value of one."""
    if not words:
        return np.zeros(len(values), bool)
    spelt = np.asarray(pc.is_in(pc.utf8_lower(column.text), pa.array(words, TEXT)))
    keys = pd.Series(list(map(value_key, words)))
    if values.dtype.kind in "fM":
        same = _values_of(words, dated=values.dtype.kind == "M")
    else:
        distinct = pd.Series(values.dropna().unique())
        short = distinct[distinct.str.len() <= 2 * keys.str.len().max() + 8]
        same = short[short.map(value_key).isin(keys)]
    return np.asarray(spelt | values.isin(same))
