"""The subgroups of each column that the study names: its categories, or round ranges."""

import math
from collections.abc import Mapping
from datetime import date, timedelta
from itertools import pairwise

import numpy as np

from common.errors import UserError
from common.modalities.profile import Profile
from common.modalities.schema import CategoryColumn, NumberColumn, Subgroups
from common.modalities.table import profile as table
from common.protocol.statistics.survey import Magnitudes
from common.study import Study
from common.study.names import column_key, natural_order
from server_app.federation.summing import Question
from server_app.schema.quantiles import Distribution
from server_app.schema.survey import AddUp, refined, require_totals

MOST_SUBGROUPS, FEW_VALUES = 60, 8  # of a column
_EPOCH = date(1970, 1, 1)


def subgroups_of(study: Study, profiles: Mapping[str, Profile], add_up: AddUp) -> list[Subgroups]:
    if not study.subgroups:
        return []
    agreed = table.agree(study.changed({"subgroups": []}), list(profiles.values()))
    columns = {column_key(each.name): each for each in agreed["columns"]}
    for name in (name for name in study.subgroups if column_key(name) not in columns):
        reasons = {column_key(key): why for key, why in agreed["left_out"].items()}
        why = reasons.get(column_key(name), "the sites have no such column")
        raise UserError(f"`subgroups` cannot use '{name}': {why}.")
    chosen = [columns[key] for key in dict.fromkeys(map(column_key, study.subgroups))]
    values = {}
    if numbers := [each.name for each in chosen if isinstance(each, NumberColumn)]:
        _, totals, sites = add_up(Question("subgroups", [Magnitudes(columns=numbers)]))
        require_totals(totals)
        coarse = (Distribution.of(own, 0) for own in totals[Magnitudes].values)
        values = refined(dict(zip(numbers, coarse, strict=True)), study, sites, add_up, False)
    return [
        _of_category(each)
        if isinstance(each, CategoryColumn)
        else _of_number(each, values[each.name], study.min_count)
        for each in chosen
    ]


def _of_category(column: CategoryColumn) -> Subgroups:
    names = sorted(column.categories[:MOST_SUBGROUPS], key=natural_order)
    return Subgroups(column=column.name, names=names, categories=names)


def _of_number(column: NumberColumn, values: Distribution, min_count: int) -> Subgroups:
    ranges: list[tuple[float | None, float | None]]
    if len(values.counts) <= FEW_VALUES and np.allclose(values.starts, values.starts.round()):
        codes = [round(each) for each in values.starts[values.counts > min_count - 0.01].tolist()]
        names = [("no", "yes")[each] if column.yes_or_no else str(each) for each in codes]
        ranges = [(each - 1e-6, each + 1e-6) for each in codes]
        return Subgroups(column=column.name, names=names, ranges=ranges)
    low, *quartiles, high = values.quantiles(0.1, 0.25, 0.5, 0.75, 0.9)
    cuts = (
        _round_dates(quartiles, high - low)
        if column.kind == "date"
        else _round(quartiles, high - low)
    )
    spelt = list(cuts.values())
    names = [
        f"under {spelt[0]}",
        *(f"{a} to {b}" for a, b in pairwise(spelt)),
        f"{spelt[-1]} and over",
    ]
    return Subgroups(column=column.name, names=names, ranges=list(pairwise([None, *cuts, None])))


def _round(values: list[float], span: float) -> dict[float, str]:
    """Each with its spelling."""
    most = max(span, 1e-9) / 2
    power = 10.0 ** math.floor(math.log10(most))
    step = power * max(factor for factor in (1, 2, 5) if power * factor <= most)
    spelt = [f"{round(each / step) * step:.12g}" for each in values]
    return {float(each): each for each in spelt}


def _round_dates(days: list[float], span: float) -> dict[float, str]:
    dates = [_EPOCH + timedelta(days=each) for each in days]
    firsts = [each.replace(month=1 if span > 1_000 else each.month, day=1) for each in dates]
    return {(each - _EPOCH).days: str(each) for each in firsts}
