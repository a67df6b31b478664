"""Numbers as people, banks and spreadsheets write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from common.modalities.table.parsing.cells import Column, Floats

FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}

BOUND = r"^[<>≤≥]=? ?"  # a result beyond what can be measured is read as that limit
_CODE = r"[A-Z][A-Z./ _-]*\d|\d{4,}-?[A-Z]{1,2}$|\d[a-cA-C]\d?$"  # V30, PC 175, 85123A, 3b
_REWRITES = (
    (r"[−–‐]", "-"),
    (BOUND, ""),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([^-]+)-$", r"-\1"),
    (r"^([+-]?)inf(inity)?$", r"\11e999"),
    (r" ?%$", "e-2"),
)


def plain_numbers(column: Column) -> Floats | None:
    """The column's values if a program wrote them, which is both common and quick to read."""
    if column.raw.null_count == len(column.raw):
        return column.stored_numbers
    values = _cast(column.raw)
    if values is None:
        values = _cast(column.written)
    if values is None or column.stored is None:
        return values
    return np.fmax(values, column.stored_numbers)


def _cast(text: pa.ChunkedArray) -> Floats | None:
    try:
        text[:100].cast(pa.float64())  # a cast that fails is slow, so fail early
        zero_led = pc.and_(pc.greater_equal(text, "00"), pc.less(text, "0:"))  # perhaps codes
        return None if pc.any(zero_led).as_py() else np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def parse_numbers(values: pa.Array) -> dict[str, Floats]:
    """The values with a point, and with a comma, as the decimal mark."""
    # Only the first currency is dropped: amounts in a second one are not comparable.
    for found in pc.extract_regex(values, r"(?P<sign>\p{Sc})").drop_null()[:1].to_pylist():
        values = pc.replace_substring_regex(values, f" ?[{found['sign']}] ?", "")
    for pattern, replacement in _REWRITES:
        values = pc.replace_substring_regex(values, pattern, replacement)
    return {".": _read(values, mark=".", grouping=","), ",": _read(values, mark=",", grouping=".")}


def parse_numbers_and_flags(values: pa.Array) -> dict[str, Floats]:
    flags = pa.array(FLAGS.values()).take(pc.index_in(values, pa.array(FLAGS, values.type)))
    return parse_numbers(pc.coalesce(flags.cast(values.type), values))


def _read(values: pa.Array, mark: str, grouping: str) -> Floats:
    gap = f"[{grouping} '’]"
    whole = rf"\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+|[1-9]\d?({gap}\d\d)+{gap}\d{{3}}"  # or 12,34,567
    number = rf"^[+-]?(({whole})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?$"
    valid = pc.if_else(pc.match_substring_regex(values, number), values, None)
    plain = pc.replace_substring(pc.replace_substring_regex(valid, gap, ""), mark, ".")
    return np.asarray(plain.cast(pa.float64()))


def zeros_matter(distinct: pd.Series) -> bool:
    """True of `042` beside `0042`, and of postcodes. A measure may be merely padded with zeros."""
    led = distinct.str.match(r"0\d")
    if not led.any() or not distinct.str.fullmatch(r"\d+([.,]\d+)?").all():
        return False
    wholes = distinct.str.replace(r"[.,].*", "", regex=True)
    width, values = wholes.str.len(), wholes.drop_duplicates().astype(float)
    if width[led].max() > width.min():
        return True
    fixed_point = distinct.str.len().nunique() == 1 and (wholes != distinct).all()
    return not (width.min() <= 2 or fixed_point or len(values) > max(20, np.ptp(values) / 3))


def mostly_codes(others: pd.Series, numbers: Floats) -> bool:
    """Whether the distinct values that are not numbers are codes, and no slips of the hand."""
    codes, numbers = others.str.match(_CODE).sum(), numbers[~np.isnan(numbers)]
    like_codes = not (numbers % 1).any() and (np.median(numbers) >= 100 or np.ptp(numbers) < 10)
    return bool(2 * codes > len(others) and (codes > 2 or like_codes))


def are_grades(values: Floats) -> bool:
    """True of `0`, `1`, `2`, `>2`, of which the last two would become one number."""
    return not (values % 1).any() and len(np.unique(values)) < len(values) < 8
