"""Inferring the subject id: the column that identifies a patient or customer with several rows.

Every column passes the same two steps. Its type must be that of a key, which excludes dates,
quantities and categories. Then its evidence, from its header, its format and record linkage over
the other columns, must reach `REQUIRED_BITS`.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from common.data.copies import first_equal
from common.data.dataset import ColumnKind, Dataset
from common.data.people import record_numbers
from common.modalities.table import column_kinds
from common.modalities.table.linkage import MAX_ATTRIBUTE_WEIGHT, compute_match_weight
from common.modalities.table.parsing.dates import parse_dates
from common.record import Array
from common.study.data import DataSettings

REQUIRED_BITS = MAX_ATTRIBUTE_WEIGHT + 1
_MIN_SUBJECTS = 20  # the effective number of values; a column with fewer is a category
_SAMPLE_SIZE = 1_000
_RECORD_NUMBER_DIGITS = 6


def find_subject_columns(data: Dataset, study: DataSettings) -> list[str]:
    """Return the columns whose repeated values identify subjects, the primary one first.

    Declarations are final: nothing is inferred beside `group`, nor from a column with a declared
    type or role. An ignored column's values are not evidence, but its header can name it as a
    subject id. A text column is represented by the record number within each text.

    Args:
        data: The rows, in the order of their source.
        study: The settings by which they were read.
    """
    if study.group:
        return []
    roles = [study.id, study.split_column, study.date_column]
    declared = [*filter(None, roles), *study.categorical, *study.numeric, *study.subgroups]
    excluded, ignored = (set(map(data.own_name, names)) for names in (declared, study.ignore))
    cells, order = data.frame, np.argsort(data.keys)

    @cache
    def get_content_ids() -> Array:
        return first_equal(lambda: (cells[name] for name in data.content_columns), len(cells))

    named, inferred = dict[str, int](), dict[str, float]()
    for name in sorted(set(cells.columns) - excluded):
        is_text = data.kinds.get(name) == "text"
        key = record_numbers(cells[name]) if is_text else cells[name]
        if not _holds_codes(key):
            continue
        key = key.reset_index(drop=True).take(order).dropna()
        if not 2 < (value_count := key.nunique()) < len(key):
            continue
        if _is_named_as_subject(name, key, value_count):
            named[name] = value_count
        elif name not in ignored and (is_text or not column_kinds.names_other_concept(name)):
            attributes = _select_attributes(data, name, value_count)
            inferred[name] = _compute_evidence(name, key, attributes, get_content_ids)
    if named:
        return sorted(named, key=named.__getitem__)
    best = max(inferred, key=inferred.__getitem__, default=None)
    return [best] if best is not None and inferred[best] >= REQUIRED_BITS else []


def _holds_codes(column: pd.Series) -> bool:
    """Whether the values are strings or integers, and not dates or fractions."""
    if column.dtype.kind == "f":
        return not (column.iloc[:_SAMPLE_SIZE] % 1 > 0).any()
    return column.dtype.kind != "M"


def _is_named_as_subject(name: str, key: pd.Series, value_count: int) -> bool:
    """`patient_id` always is. `address` or `user number` could also be the header of a count."""
    return (
        column_kinds.named_as_person(name, value_count, len(key))
        and not column_kinds.names_other_concept(name)
        and (column_kinds.has_id_word(name) or not _is_quantity(key))
    )


def _select_attributes(data: Dataset, key_name: str, value_count: int) -> Iterable[pd.Series]:
    """The other columns, without strings that may be the key's description or another key."""
    for name, column in data.frame.items():
        is_string = column.dtype.kind not in "fM"
        if name != key_name and not (is_string and column.nunique() > 0.8 * value_count):
            yield column


def _compute_evidence(
    name: str, key: pd.Series, attributes: Iterable[pd.Series], get_content_ids: Callable[[], Array]
) -> float:
    """Return the evidence in bits that `key` is a subject id, or 0 if its type rules that out."""
    if _count_effective_values(key) < _MIN_SUBJECTS or _is_date(key):
        return 0
    # Every column repeats among the copies of a row, so they are no evidence.
    contents = pd.DataFrame({"key": key, "content": get_content_ids()[key.index]})
    key = key[~contents.duplicated()]
    if key.is_unique or _is_quantity(key):
        return 0
    if _has_subject_format(name, key):
        prior = REQUIRED_BITS
    else:
        prior = column_kinds.has_id_word(name) or key.dtype.kind == "f"
    return prior + compute_match_weight(key, attributes)


def _count_effective_values(key: pd.Series) -> float:
    """The inverse Simpson index: how many equally frequent values would collide as often."""
    return float(1 / (key.value_counts(normalize=True) ** 2).sum())


def _is_date(key: pd.Series) -> bool:
    """Whether dates are stored as strings, or as integers such as 20240131 or 202401."""
    values = pd.Series(key.unique()[:_SAMPLE_SIZE])
    if key.dtype.kind == "f":
        digits = values.map("{:.0f}".format)
        is_date = digits.str.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?")
    else:
        readings = parse_dates(pa.array(values.str.lower()))
        is_date = pd.Series(np.isfinite(np.fmax(*readings.values())))
    return bool(is_date.mean() > 0.9)


def _is_quantity(key: pd.Series) -> bool:
    """Whether the density of a numeric column depends on the magnitude of its values.

    Ids are allocated in sequence or at random, so their density is flat, apart from jumps between
    blocks. Counts and measurements have a mode and tails.
    """
    if key.dtype.kind != "f":
        return False
    values, counts = np.unique(key, return_counts=True)
    log_densities = pd.Series(np.log(counts[:-1] / np.diff(values)))
    quintiles = np.arange(len(log_densities)) * 5 // max(len(log_densities), 1)
    # The Kruskal-Wallis statistic, which has 4 degrees of freedom: 13.3 is p = 0.01.
    ranks = log_densities.rank()
    explained = ranks.groupby(quintiles).transform("mean").var()
    is_significant = len(ranks) * explained > 13.3 * ranks.var()
    return bool(is_significant and np.ptp(log_densities.groupby(quintiles).median()) > np.log(2))


def _has_subject_format(name: str, key: pd.Series) -> bool:
    """Whether the values are full names or record numbers, each with a plausible row count.

    Codes of diagnoses or products can look the same, but a few of them cover most rows.
    """
    values = pd.Index(key.unique())
    if len(key) > column_kinds.MANY_VISITS * len(values):
        return False
    if _count_effective_values(key) < len(values) / 3:
        return False
    if key.dtype.kind != "f":
        return column_kinds.looks_personal(name, values)
    numbers = values.to_numpy()
    return bool(
        numbers.min() >= 10 ** (_RECORD_NUMBER_DIGITS - 1)
        and np.ptp(np.floor(np.log10(numbers))) == 0
        and (numbers % 10 == 0).mean() < 0.5  # rounded amounts repeat by chance
        and len(key) >= 1.1 * len(values)
    )


def find_subject_identifiers(data: Dataset, names: list[str]) -> list[str]:
    """Return those of `names` that would be identifiers if each subject had one row."""
    order = np.argsort(data.keys)
    _, first_indices, subjects = np.unique(data.people[order], True, True)
    first_rows = order[first_indices]
    later = np.flatnonzero(order != first_rows[subjects])[:_SAMPLE_SIZE]

    def is_constant_within_subjects(column: pd.Series) -> bool:
        rows = np.concatenate([order[later], first_rows[subjects[later]]])
        one, other = np.split(pd.factorize(column.array.take(rows))[0], 2)
        is_equal = (one == other)[(one >= 0) & (other >= 0)]
        return len(is_equal) > 0 and is_equal.mean() >= 0.9

    return [
        name
        for name in names
        if _holds_codes(column := data.frame[name])
        and is_constant_within_subjects(column)
        and column_kinds.kind_of(name, column.iloc[first_rows]) == "identifier"
    ]


def find_naming_columns(
    cells: pd.DataFrame, kinds: Mapping[str, ColumnKind], subject_columns: list[str]
) -> list[str]:
    """Return the unmodelled string columns that hold subjects' names or record numbers."""
    unmodelled = [name for name in cells.columns if kinds.get(name, "identifier") == "identifier"]
    return [
        name
        for name in unmodelled
        if cells[name].dtype.kind not in "fM"
        and (
            name in subject_columns
            or column_kinds.names_people(name, pd.Index(cells[name].dropna().unique()), len(cells))
        )
    ]
