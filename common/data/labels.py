"""A label column, as classes."""

import pandas as pd

from common.errors import UserError
from common.limits import MAX_CLASSES
from common.study.data import DataSettings
from common.study.names import tidy, value_key

UNLABELLED = -1


def mapped_labels(labels: pd.Series, study: DataSettings) -> pd.Series:
    """The labels under the study's `label-map`, each class in one spelling."""
    mapping = {value_key(old): new for old, new in study.label_map.items()}
    spelling = {value_key(name): name for name in study.classes} | {"": ""}
    renamed = {}
    for value in (
        labels.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    ):
        name = mapping.get(value_key(value), value)
        renamed[value] = spelling.setdefault(value_key(name), tidy(name)) or None
    return labels.map(renamed).astype("str")


def refuse_continuous(labels: pd.Series, study: DataSettings) -> None:
    rows = labels.value_counts()
    numbers = pd.to_numeric(rows.index.to_series().str.replace(",", "."), errors="coerce")
    if study.classes or len(rows) <= 10 or numbers.isna().mean() > 0.1:
        return
    fractional = (numbers % 1 > 0).any()
    scattered = rows[rows < 5].sum() / rows.sum()
    if len(rows) > MAX_CLASSES or scattered > (0.05 if fractional else 0.2):
        raise UserError(
            f"The label column '{study.label}' is continuous: it holds {len(rows):,} different "
            "numbers, and Fedlantern predicts classes. Cut it into ranges, or list the `classes`."
        )
