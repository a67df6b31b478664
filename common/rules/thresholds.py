"""Where a rule may cut a number or a date."""

import math
from functools import lru_cache

import numpy as np

from common.limits import MAX_COLUMNS
from common.modalities.schema import NumberColumn

_STEPS = [sign * each for each in (*range(9), 10, 12, 15, 20, 30) for sign in (1, -1)]
_DAYS_A_MONTH = 365.2425 / 12


@lru_cache(MAX_COLUMNS)
def thresholds(column: NumberColumn) -> list[float]:
    """Round values, sparser far from the centre. The roundest come first, so as to win ties.

    A cut of the calendar lies half a day before the first day above it.
    """
    if column.is_flag:
        return [0.5]
    if column.cuts == "calendar":
        days = sorted(_round_days(column.mean, column.scale / 2), key=_place_in_the_year)
        return [day - 0.5 for day in days]
    at_most = max(column.scale / 2, 1) if column.cuts == "whole" else column.scale / 2
    power = 10.0 ** math.floor(math.log10(at_most))
    step = power * max(factor for factor in (1, 2, 5) if power * factor <= at_most)
    middle = round(column.mean / step)
    values = {float(f"{(middle + steps) * step:.12g}") for steps in _STEPS}
    return sorted(values, key=lambda value: (len(f"{value:.12g}".strip("-0")), abs(value)))


@lru_cache(MAX_COLUMNS)
def single_values(column: NumberColumn) -> list[float]:
    """The whole numbers that lie alone between two thresholds, so `=` tells no more than those."""
    if column.is_flag:
        return [0.0, 1.0]
    cuts = thresholds(column) if column.cuts == "whole" else []
    return [value for value in cuts if value - 1 in cuts]


def _round_days(centre: float, step: float) -> set[int]:
    """The first days of weeks, months, quarters or years, about `step` days apart."""
    if step < 5:
        return {round(centre) + steps for steps in _STEPS}
    starts = np.array([0, 7, 14, 21] if step < 14 else [0, 14] if step < 30 else [0])
    months = max((each for each in (3, 6, 12, 24, 60, 120) if 30 * each <= step), default=1)
    middle = round(centre / _DAYS_A_MONTH / months * len(starts))
    period, part = np.divmod(middle + np.array(_STEPS), len(starts))
    firsts = (period * months).astype("datetime64[M]").astype("datetime64[D]").astype(int)
    return set((firsts + starts[part]).tolist())


def _place_in_the_year(day: int) -> tuple[str, str, int]:
    _, month, of_month = str(np.datetime64(day, "D")).rsplit("-", 2)
    return of_month, month, day
