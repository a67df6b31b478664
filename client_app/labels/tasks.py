"""A task is a label column and its classes. Stored labels and queries belong to one."""

import json

from common.modalities.schema import Schema
from common.study.data import DataSettings
from common.study.names import column_key, value_key


def task_of(schema: Schema) -> str:
    return json.dumps([column_key(schema.label), sorted(map(value_key, schema.classes))])


def label_column_of(task: str) -> str:
    return str(json.loads(task)[0])


def classes_of(task: str) -> set[str]:
    return set(json.loads(task)[1])


def class_named(label: str, study: DataSettings, schema: Schema) -> str | None:
    """The class that someone means by `label`."""
    mapped = {value_key(old): new for old, new in study.label_map.items()}
    classes = {value_key(name): name for name in schema.classes}
    return classes.get(value_key(label)) or classes.get(value_key(mapped.get(value_key(label), "")))
