"""Columns that give the label away: a model would score well on them, and be useless in use."""

import numpy as np
import pandas as pd

from common.data.dataset import Dataset
from common.modalities.table.column_kinds import words_in
from common.record import Array

SAMPLED = 5_000  # rows of each class
_FEWEST = 10  # people outside the commonest class
_VERDICTS = {"prob", "probability", "pred", "predicted", "prediction", "outcome", "target", "label"}


def giveaways(data: Dataset, label: str | None) -> list[str]:
    rows = np.flatnonzero(data.labels.notna())
    classes = pd.factorize(data.labels)[0]
    rows = rows[~pd.DataFrame({"who": data.people[rows], "is": classes[rows]}).duplicated()]
    rows = rows[pd.Series(rows).groupby(classes[rows]).cumcount() < SAMPLED]
    sample, classes = data.take(rows), classes[rows]
    if not len(rows) or len(rows) - np.bincount(classes).max() < _FEWEST:
        return []
    hints = _VERDICTS | {word for word in words_in(label or "") if len(word) > 2}
    return [
        name
        for name, kind in data.kinds.items()
        if kind not in ("text", "identifier")
        and _gives_away(sample[name], classes, not hints.isdisjoint(words_in(name)))
    ]


def _gives_away(column: pd.Series, classes: Array, named_like_the_label: bool) -> bool:
    if _determines(column.isna(), classes):
        return True
    if column.dtype.kind == "M":
        return False
    if column.dtype.kind != "f":
        return _determines(column, classes)
    # A measurement may well be cut at a threshold. One that is made from the label has a value or
    # so for each class, or is 0 for all of one class, or leaves wide gaps between the classes.
    present = np.unique(classes)
    few_values = column.nunique() <= len(present) + 1
    if _determines(column if few_values else column == 0, classes):
        return True
    ranges = np.full((2, classes.max() + 1), np.nan)
    np.fmin.at(ranges[0], classes, column.to_numpy())
    np.fmax.at(ranges[1], classes, column.to_numpy())
    ranges = ranges[:, present]
    low, high = ranges[:, np.argsort(ranges[0])]
    narrowest = 0 if named_like_the_label else 0.5 * (high - low).max()
    return bool(column.count() >= 0.9 * len(column) and (low[1:] - high[:-1] > narrowest).all())


def _determines(column: pd.Series, classes: Array) -> bool:
    """Whether each value's commonest class is nearly always right. A lone value is no evidence."""
    values = pd.factorize(column, use_na_sentinel=False)[0]
    pairs, counts = np.unique(values * (width := classes.max() + 1) + classes, return_counts=True)
    np.maximum.at(best := np.zeros(values.max() + 1, int), pairs // width, counts)
    wrong = len(classes) - best.sum() + (best == 1).sum()
    return bool(wrong <= 0.03 * (len(classes) - np.bincount(classes).max()))
