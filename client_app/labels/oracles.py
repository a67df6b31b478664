"""Whoever labels rows. An oracle may answer now, later, or never."""

import logging
from collections.abc import Mapping
from typing import Protocol

import pandas as pd

from common.data.dataset import Dataset
from common.data.labels import mapped_labels
from common.imports import load_function
from common.study import Study

log = logging.getLogger("fedlantern.site")


class Oracle(Protocol):
    name: str

    def answer(self, rows: Dataset) -> Mapping[int, str | None]:
        """Labels by row key, for the rows that have one by now. `None` skips a row for good.

        The other rows stay open, and are offered again at every exchange.
        """


class LookUp:
    """Knows the labels of some rows. In a simulation it alone holds the hidden ones."""

    name = "simulated oracle"

    def __init__(self, answers: Dataset) -> None:
        self._labels = pd.Series(answers.labels.array, answers.keys)

    def answer(self, rows: Dataset) -> Mapping[int, str]:
        known = self._labels.reindex(rows.keys).dropna()
        return dict(zip(known.index.tolist(), known.tolist(), strict=True))


class FunctionOracle:
    """An operator's `function(row: dict)`, which returns a label, or `None` for "not yet"."""

    def __init__(self, name: str, study: Study) -> None:
        self.name, self._function, self._study = name, load_function(name), study

    def answer(self, rows: Dataset) -> Mapping[int, str]:
        labels = {}
        for key, row in zip(rows.keys.tolist(), rows.cells.to_dict("records"), strict=True):
            try:
                label = self._function(row)
            except Exception:
                log.exception("The oracle %s failed, so its query stays open.", self.name)
            else:
                if label is not None:
                    labels[key] = str(label)
        # It speaks in the site's own codes, as the site's file does.
        mapped = mapped_labels(pd.Series(labels, dtype="str"), self._study).dropna()
        return dict(zip(mapped.index.tolist(), mapped.tolist(), strict=True))
