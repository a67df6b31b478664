"""Predictions in the type of the label column, so that the two compare equal."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from pyarrow import parquet

from common.formats import model_folder
from common.modalities.schema import LabelType, Schema
from common.modalities.table.parsing.cells import spell
from common.study.names import column_key, value_key


def typed_classes(schema: Schema) -> pd.Series:
    """Each class as the label column held it, or else as pandas would read it from a CSV file."""
    if not (kept := schema.label_type):
        return pd.Series(_parsed(schema.classes))
    if kept.categories is None:
        return pd.Series(kept.values, dtype=kept.dtype)
    categories = pd.Index(kept.categories, dtype=kept.dtype)
    return pd.Series(kept.values, dtype=pd.CategoricalDtype(categories, kept.ordered))


def sorted_classes(schema: Schema) -> pd.Series:
    """In the order that scikit-learn's metrics assume, and indexed by the schema's."""
    return pd.Series(typed_classes(schema).tolist()).sort_values()


def keep_label_type(run: Path, sources: Iterable[Path | pd.DataFrame]) -> None:
    """Note in a simulation's models how its data held the labels, if the data has types."""
    _, schema = model_folder.read_description(run)
    columns = []
    for source in sources:
        with suppress(OSError, ValueError, BadZipFile):  # a folder, or a site that was left out
            if (labels := _labels(source, schema.label)) is not None:
                columns.append(labels)
    if columns and (found := label_type(pd.concat(columns), schema.classes)):
        schema = schema.model_copy(update={"label_type": found})
        for folder in [run, *run.glob("sites/*/model")]:
            model_folder.write_schema(folder, schema)


def label_type(labels: pd.Series, classes: list[str]) -> LabelType | None:
    """None if the column's type cannot hold the classes, as after a `label-map` to words."""
    distinct = labels.value_counts().index  # commonest first, with any unused categories
    own = {value_key(spell(value)): value for value in distinct.tolist()[::-1]}
    is_text = all(isinstance(value, str) for value in own.values())
    if not (is_text or own.keys() >= set(map(value_key, classes))):
        return None
    values, dtype = [own.get(value_key(name), name) for name in classes], labels.dtype
    categories = []
    if isinstance(dtype, pd.CategoricalDtype):
        categories = list(dict.fromkeys([*dtype.categories.tolist(), *values]))
    if not all(isinstance(value, bool | int | float | str) for value in [*values, *categories]):
        return None
    if not isinstance(dtype, pd.CategoricalDtype):
        return LabelType(dtype=str(dtype), values=values)
    name, ordered = str(dtype.categories.dtype), bool(dtype.ordered)
    return LabelType(dtype=name, values=values, categories=categories, ordered=ordered)


def _labels(source: Path | pd.DataFrame, label: str) -> pd.Series | None:
    def named(names: Iterable[str]) -> list[str]:
        return [name for name in names if column_key(spell(name)) == column_key(label)]

    if isinstance(source, pd.DataFrame):
        found = sorted(named(source.columns), key=lambda name: name != label)
        return source[found[0]] if found else None
    if source.suffix.lower() == ".npz":
        with np.load(source) as arrays:
            return pd.Series(arrays["y_train"].ravel()) if "y_train" in arrays else None
    with source.open("rb") as file:
        if file.read(4) != b"PAR1":
            return None
    return _labels(pd.read_parquet(source, columns=named(parquet.read_schema(source).names)), label)


def _parsed(classes: list[str]) -> list[object]:
    """Codes such as `042` and `1.10` stay text."""
    if {name.casefold() for name in classes} == {"true", "false"}:
        return [name.casefold() == "true" for name in classes]
    for parse in int, float:
        with suppress(ValueError):
            numbers = list(map(parse, classes))
            if list(map(spell, numbers)) == classes and np.isfinite(np.array(numbers, float)).all():
                return list(numbers)
    return list(classes)
