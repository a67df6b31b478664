"""Dates as people and spreadsheets write them, read as seconds since 1970 in UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from common.modalities.table.parsing.cells import Floats

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, None)
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_GAP = r"(?:st|nd|rd|th)?(?:[-/.]|[.,]? )"
_DATE = rf"(?P<first>\d{{1,4}}|[a-z]+){_GAP}(?P<second>\d\d?|[a-z]+){_GAP}(?P<third>\d{{1,4}})"
_TIME = (
    r"(?:(?:[t:]|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<seconds>[0-5]\d)"
    r"(?:[.,]\d+)?)? ?(?P<half>am|pm)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_CENTURY_PIVOT = 40  # 39 is 2039 and 40 is 1940
_DAY = 86_400
_SERIAL_OF_1970 = 25_569
_SERIALS = (3_000, 100_000)  # 1908 to 2173; a smaller number is more likely a year or a count


def parse_dates(values: pa.Array) -> dict[str, Floats]:
    """The values with the day first, and with the month first."""
    values = pc.replace_substring_regex(values, r"^(\d\d?)([a-z]{3})(\d\d)", r"\1 \2 \3")  # SAS
    parts = pc.extract_regex(values, f"^{_WEEKDAY}{_DATE}{_TIME}$")
    if parts.null_count == len(parts):
        return dict.fromkeys(("day-first", "month-first"), np.full(len(values), np.nan))
    text = {field.name: pc.struct_field(parts, field.name).fill_null("") for field in parts.type}
    number = {name: _integers(part) for name, part in text.items()}
    digits = {name: np.asarray(pc.utf8_length(text[name])) for name in ("first", "third")}

    first, second, third = number["first"], number["second"], number["third"]
    year = np.select(
        [digits["third"] == 4, digits["third"] == 2],
        [third, third + np.where(third < _CENTURY_PIVOT, 2000, 1900)],
        np.nan,
    )
    first_name, second_name = _month_named(text["first"]), _month_named(text["second"])
    year_first = _midnight(
        np.where(digits["first"] == 4, first, np.nan), np.fmax(second, second_name), third
    )
    named = np.fmax(_midnight(year, first_name, second), _midnight(year, second_name, first))
    plain = np.fmax(year_first, named)
    time = _time_of_day(number, text)
    return {
        "day-first": np.fmax(plain, _midnight(year, second, first)) + time,
        "month-first": np.fmax(plain, _midnight(year, first, second)) + time,
    }


def from_numbers(numbers: Floats) -> Floats:
    """Dates that became numbers: a spreadsheet's serial days, or 20240131."""
    with np.errstate(invalid="ignore"):
        compact = np.where((numbers > 1e7) & (numbers % 1 == 0), numbers, np.nan)
        serial = np.where((numbers > _SERIALS[0]) & (numbers < _SERIALS[1]), numbers, np.nan)
    packed = _midnight(compact // 10_000, compact // 100 % 100, compact % 100)
    return np.where(np.isnan(serial), packed, np.round((serial - _SERIAL_OF_1970) * _DAY))


def parse_dates_and_serials(values: pa.Array) -> dict[str, Floats]:
    numeric = pc.if_else(pc.match_substring_regex(values, r"^\d+([.,]\d+)?$"), values, None)
    serials = from_numbers(np.asarray(pc.replace_substring(numeric, ",", ".").cast(pa.float64())))
    return {order: np.fmax(dates, serials) for order, dates in parse_dates(values).items()}


def _integers(text: pa.Array) -> Floats:
    return np.asarray(pc.if_else(pc.ascii_is_decimal(text), text, None).cast(pa.float64()))


def _month_named(text: pa.Array) -> Floats:
    positions = pc.index_in(text, pa.array(_MONTH_NUMBERS, text.type))
    return np.asarray(pa.array(_MONTH_NUMBERS.values(), pa.float64()).take(positions))


def _midnight(year: Floats, month: Floats, day: Floats) -> Floats:
    """NaN where there is no such day."""
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    start, end = (
        (months + ahead).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        for ahead in (0, 1)
    )
    return np.where(valid & (day <= end - start), (start + day - 1) * _DAY, np.nan)


def _time_of_day(number: dict[str, Floats], text: dict[str, pa.Array]) -> Floats:
    hour, minute, seconds, zone_hours, zone_minutes = (
        np.nan_to_num(number[name])
        for name in ("hour", "minute", "seconds", "zone_hours", "zone_minutes")
    )
    am, pm = (np.asarray(pc.equal(text["half"], half)) for half in ("am", "pm"))
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    zone = (zone_hours * 60 + zone_minutes) * np.where(pc.equal(text["sign"], "-"), -1, 1)
    return np.asarray((hour * 60 + minute - zone) * 60 + seconds)
