"""What a site says of its columns, and the columns that all sites then agree on."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from common.data.dataset import ColumnKind, Dataset
from common.data.people import FOR_OWN_FIGURE, enough
from common.limits import MAX_CATEGORIES
from common.modalities.profile import ColumnProfile, NameFilter, Profile
from common.modalities.schema import CategoryColumn, NumberColumn
from common.record import Array
from common.study import Study
from common.study.names import keys_among, tidy, value_key
from common.study.privacy import PrivacySettings

ROWS_SAMPLED = 20_000
LONGEST_NAME = 100
FEW_VALUES = 10  # A column with no more holds codes, which have no unit.
STEPS_A_DOUBLING = 8
CANDIDATES = 5  # categories or words that are counted, for each that can be kept
IDENTIFIES = "it identifies rows (to keep it, name it in `numeric`, `categorical` or `text`)"


def describe(data: Dataset, privacy: PrivacySettings, names: NameFilter) -> dict[str, Any]:
    kinds = {name: _kind(data, name, kind, privacy) for name, kind in data.kinds.items()}
    named = [name for name, kind in kinds.items() if kind in ("category", "flag")]
    categories = names({name: _people_by_value(data, name, privacy) for name in named})
    sample = data.take(np.arange(min(len(data), ROWS_SAMPLED)))
    columns = [
        ColumnProfile(
            name=name,
            kind=kind,
            categories=categories.get(name, []),
            typical=_typical(sample, name, privacy.min_count) if kind == "number" else None,
        )
        for name, kind in kinds.items()
    ]
    return {"columns": columns}


def agree(study: Study, sites: list[Profile]) -> dict[str, Any]:
    by_key: dict[str, list[tuple[ColumnProfile, int]]] = defaultdict(list)
    identifying: Counter[str] = Counter()  # at a small site, any column of many values seems to
    key_of = column_keys(sites)
    for site in sites:
        for column in site.columns:
            identifying[key_of(column.name)] += site.rows * (column.kind == "identifier")
            if column.kind != "text" and not study.only_groups(column.name):
                by_key[key_of(column.name)].append((column, site.rows))
    columns, left_out = [], {}
    for key, versions in sorted(by_key.items()):
        agreed = _column(versions, identifying[key], sites)
        if isinstance(agreed, str):
            left_out[versions[0][0].name] = agreed
        else:
            columns.append(agreed)
    network = _network(study) if columns and not sites[0].image else "perceptron"
    return {"columns": columns, "left_out": left_out, "table_network": network}


def _network(study: Study) -> str:
    """The ensemble needs sums of exact gradients, which no bad site may sway."""
    is_default = study.network == "default" and not (study.model or study.hidden or study.text)
    fits = study.recipe == "tuned" and study.averages and not study.dp_sgd
    return "ensemble" if is_default and fits else "perceptron"


def _kind(data: Dataset, name: str, kind: ColumnKind, privacy: PrivacySettings) -> ColumnKind:
    if kind in ("text", "identifier") or enough(data.people[data[name].notna()], privacy.min_count):
        return kind
    return "empty"


def _people_by_value(data: Dataset, name: str, privacy: PrivacySettings) -> dict[str, int]:
    if not privacy.dp_sgd:
        return common_values(data[name], data.people, privacy.min_count)
    # One row could tip which spelling is the commonest.
    return {value_key(v): n for v, n in common_values(data[name], data.people, 1).items()}


def _typical(data: Dataset, name: str, min_count: int) -> tuple[float, float] | None:
    magnitudes = np.abs(data[name].to_numpy(np.float64))
    given = (magnitudes > 0) & np.isfinite(magnitudes)
    if len(pd.unique(magnitudes[given])) <= FEW_VALUES or not enough(
        data.people[given], FOR_OWN_FIGURE * min_count
    ):
        return None
    low, median, high = np.quantile(np.log2(magnitudes[given]).clip(-99, 99), [0.25, 0.5, 0.75])
    logarithms = np.array([median, np.log2(max(high - low, 2**-10))])
    median, spread = np.round(STEPS_A_DOUBLING * logarithms) / STEPS_A_DOUBLING
    return float(median), float(spread)


def common_values(column: pd.Series, people: Array, min_count: int) -> dict[str, int]:
    """The values that enough different people have, each in its commonest spelling."""
    codes, distinct = pd.factorize(column, sort=True)
    spellings = distinct.tolist()
    value_of_spelling, values = pd.factorize(np.array([value_key(s) for s in spellings], object))
    person, value = pd.factorize(people[codes >= 0])[0], value_of_spelling[codes[codes >= 0]]
    counts = np.bincount(pd.unique(person * len(values) + value) % max(len(values), 1))
    result: dict[int, tuple[str, int]] = {}
    for spelling in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable"):
        own = int(value_of_spelling[spelling])
        if counts[own] >= min_count and len(spellings[spelling]) <= LONGEST_NAME:
            result.setdefault(own, (tidy(spellings[spelling]), int(counts[own])))
    return dict(sorted(list(result.values())[:MAX_CATEGORIES]))


def by_frequency(names: Iterable[list[str]]) -> list[str]:
    """Distinct values, those that most sites name first, each as the first site spelt it."""
    totals: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    for site in names:
        totals.update(spelling.setdefault(value_key(name), name) for name in site)
    return sorted(totals, key=lambda name: (-totals[name], value_key(name)))


def column_keys(sites: Iterable[Profile]) -> Callable[[str], str]:
    return keys_among(*([column.name for column in site.columns] for site in sites))


def _column(
    versions: list[tuple[ColumnProfile, int]], rows_where_it_identifies: int, sites: list[Profile]
) -> NumberColumn | CategoryColumn | str:
    """The column, or why it is left out. `versions` are the sites', each with its rows."""
    if 2 * rows_where_it_identifies >= sum(site.rows for site in sites):
        return IDENTIFIES
    if 2 * len(versions) <= len(sites):
        return f"only {len(versions)} of {len(sites)} sites have it (to keep it, all sites need it)"
    filled = [each for each in versions if each[0].kind not in ("empty", "identifier")]
    if not filled:
        return IDENTIFIES if rows_where_it_identifies else "it is empty, or nearly so"
    name = versions[0][0].name

    # Flags fit in with numbers and with categories, so they have no vote.
    votes = [each.kind for each, _ in sorted(filled, key=lambda v: -v[1]) if each.kind != "flag"]
    kind = statistics.mode(votes or ["number"])
    if kind != "category":
        return NumberColumn(
            kind="date" if kind == "date" else "number",
            name=name,
            mean=0,
            scale=1,
            yes_or_no=not votes,
            marks_missing=False,
        )
    if categories := by_frequency(each.categories for each, _ in filled):
        counted = categories[: CANDIDATES * MAX_CATEGORIES]
        return CategoryColumn(name=name, categories=counted, marks_missing=False)
    return (
        "none of its values is common enough to name (to keep it, lower `min-count`, or name it "
        "in `text` or `numeric`)"
    )
