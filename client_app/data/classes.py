"""Which of a site's labels can be named as classes, and which are too rare."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from common.data.dataset import Dataset
from common.data.labels import UNLABELLED
from common.errors import SiteError
from common.modalities.schema import Schema
from common.modalities.table.profile import common_values
from common.record import Array
from common.study.names import value_key

RARE_SHARE = 0.2  # Beyond this, labels that are each rare are no exception, but another coding.


def common_classes(data: Dataset, min_count: int) -> list[str]:
    return list(common_values(data.labels, data.people, min_count))


def rare_labels(data: Dataset, min_count: int, named: Collection[str] = ()) -> dict[str, int]:
    """The rows of each label that fewer people have than the minimum count, if not `named`."""
    people = pd.Series(data.people).groupby(data.labels).nunique()
    known, rows = set(map(value_key, named)), data.labels.value_counts()
    rare = [str(label) for label in people.index[people < min_count]]
    return {label: int(rows[label]) for label in rare if value_key(label) not in known}


def are_exceptions(rare: dict[str, int], labelled: int) -> bool:
    return sum(rare.values()) <= max(RARE_SHARE * labelled, 4)


def listed(rare: dict[str, int]) -> str:
    some = [f"'{label}' ({rows} row{'s' * (rows > 1)})" for label, rows in list(rare.items())[:5]]
    return ", ".join(some) + (f" and {len(rare) - 5} more" if len(rare) > 5 else "")


def class_numbers(labels: pd.Series, schema: Schema, rare: Iterable[str] = ()) -> Array:
    """A `rare` label that is no class counts as no label."""
    numbers = dict.fromkeys(map(value_key, rare), UNLABELLED)
    numbers |= {value_key(name): number for number, name in enumerate(schema.classes)}
    codes, distinct = pd.factorize(labels)
    if unknown := [name for name in distinct if value_key(name) not in numbers]:
        raise SiteError(
            "unknown-class",
            f"The label '{unknown[0]}' is not one of the study's classes "
            f"({', '.join(schema.classes)}). Add it to `classes`, or map it with `label-map`.",
        )
    return np.array([*(numbers[value_key(name)] for name in distinct), UNLABELLED])[codes]
