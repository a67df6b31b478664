"""Numbers and dates that stand for "not known", and years written with two digits.

A file is judged by its other values, and rows to predict by what the model saw in training.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from common.modalities.schema import NumberColumn
from common.modalities.table.parsing.cells import Column, Floats

_DAY = np.timedelta64(1, "D")
_YEAR = 365.25
_NINES = [10**digits - 1 for digits in range(2, 11)]
_CODES = [nines - less for nines in _NINES for less in (0, 1, 2)] + [99.9, 99.99, 999.9, 999.99]
_CODES += [9999.9, 9999.99, *(nines // 9 * digit for nines in _NINES[:5] for digit in (7, 8))]
_NUMBERS = [*_CODES, *(-code for code in _CODES), -1, -7, -8, -9]
_NEVER = "0001-01-01 1582-10-14 1753-01-01 1800-01-01 1899-12-30 1899-12-31 1900-01-01 2999-12-31"
_NEVER += " 3000-01-01 4712-12-31 8888-08-08 9999-01-01 9999-09-09 9999-12-31"
_EPOCHS = "1901-01-01 1904-01-01 1960-01-01 1970-01-01 2099-12-31"  # which may also be real
_BIRTH = re.compile(r"(?i)(?<![a-z])d\.?o\.?b(?![a-z])|birth|brth|born|bday|geb|naiss|nacim|nasc")


def usual_codes(*, dated: bool) -> Floats:
    """All that may be sentinels. Dates are days since 1970."""
    return _days(f"{_NEVER} {_EPOCHS}".split()) if dated else np.array(_NUMBERS)


def without_sentinels(column: pd.Series, known: NumberColumn | None) -> pd.Series:
    dated = column.dtype.kind == "M"
    values = np.floor(_days(column)) if dated else column.to_numpy()
    if not (suspect := np.asarray(pc.is_in(values, pa.array(usual_codes(dated=dated))))).any():
        return column
    codes, rest = np.unique(values[suspect]), np.sort(values[~suspect & ~np.isnan(values)])
    slips = min(2, suspect.sum() // 5, len(rest) // 50)  # which must not hide a common code
    rest = rest[slips : len(rest) - slips]
    if known:  # Had training met a sentinel here, it would have marked values as missing.
        (low, high), likely = _usual_range(known), known.marks_missing
        times = np.where(abs(codes) > 900, 1, 3) if likely else np.array(10)
    else:
        (low, high), likely = rest[[0, -1]] if len(rest) else (0, 0), len(rest) >= 20
        times = np.array(_ranges_to_stand_off(rest) if likely else 10)
    gap = np.maximum(low - codes, codes - high)
    far = gap > times * (high - low)
    if dated:
        far &= (gap > 10 * _YEAR) & bool(known or likely)
        far |= np.isin(codes, _days(_NEVER.split())) & (gap > _YEAR)
    else:
        far &= (gap > abs(codes) / 3) & (abs(codes) > (1 if known or likely else 900))
        if likely and low >= 0:  # the only negative values
            far |= (codes < -1) | ((codes == -1) & (low >= 1) & (high > low + 10))
    return column.mask(np.isin(values, codes[far])) if far.any() else column


def _ranges_to_stand_off(rest: Floats) -> float:
    """How far a code must lie from the other values, as a multiple of their range."""
    capped_amounts = np.median(rest) == 0 and rest[-1] > 1_000  # 99999 is then "or more"
    prices = np.mean(np.floor(rest) % 10 == 9) > 0.5
    if capped_amounts or prices:
        return 10
    return float(np.clip(np.ptp(rest) / (9 * rest.std() or 1), 0.75, 3))  # more in a long tail


def in_the_right_century(dates: pd.Series, column: Column, known: NumberColumn | None) -> pd.Series:
    """Years of birth, and others that run through 1940 into what is read as the future."""
    days, today, of_birth = _days(dates), float(_days("today")), _BIRTH.search(column.name)
    latest = today if of_birth else np.inf
    if known:
        low, high = _usual_range(known)
        # A model that saw dates in the future goes on seeing them.
        latest = min(latest, max(high, low + 95 * _YEAR)) if high <= today else np.inf
    elif (days > today).any() and (of_birth or (days < _days("1950")).any()):
        # The last long gap parts the youngest from the oldest.
        past = np.append(np.unique(days[days <= today]), today)
        ends = past[:-1][(np.diff(past) > 10 * _YEAR) & (past[1:] > _days("2000"))]
        latest = ends[-1] if len(ends) else today
    if (late := (days > latest) & (days >= _days("2000"))).any():
        late &= column.holds(".") & ~column.holds(r"\d{4}")
    return dates.mask(late, dates[late] - pd.DateOffset(years=100)) if late.any() else dates


def _days(dates: object) -> Floats:
    return np.asarray((np.asarray(dates, "M8[s]") - np.datetime64(0, "s")) / _DAY)


def _usual_range(known: NumberColumn) -> tuple[float, float]:
    return known.usual or (known.mean - 2 * known.scale, known.mean + 2 * known.scale)
