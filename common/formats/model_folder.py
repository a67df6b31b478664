"""The files that `predict` needs. The coordinator writes them, and so does every site."""

import csv
import json
from collections.abc import Iterator
from itertools import compress, product
from pathlib import Path

import numpy as np
import pandas as pd

from common.errors import UserError
from common.files import as_plain_text, csv_text, write_atomically
from common.formats import migrations
from common.formats.run_folder import read_named
from common.modalities.schema import Schema
from common.modalities.table.effects import Effects
from common.modalities.table.levels import OTHER, levels_of, spelt
from common.record import Array
from common.study import Study
from common.study.files import read_study

FILES = STUDY, SCHEMA, MODEL, PRIOR = "study.toml", "schema.json", "model.safetensors", "prior.csv"
HELD_OUT = "held-out.csv"  # beside them, in a simulation
EFFECTS = "effects.csv"  # beside them, for a table
PRIOR_COLUMNS = ["class", "feature", "weight", "direction"]
EFFECT_COLUMNS = ["class", "feature", "value", "effect"]
AND = " × "  # between the columns of a pair, and between their values


def write_description(folder: Path, study: Study, schema: Schema) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / STUDY, study.to_toml())
    write_schema(folder, schema)


def write_schema(folder: Path, schema: Schema) -> None:
    write_atomically(folder / SCHEMA, schema.model_dump_json(indent=1))


def write_explanation(
    folder: Path, schema: Schema, prior: Array | None, effects: Effects | None
) -> None:
    """With the schema, which names the class that the signs are towards."""
    write_schema(folder, schema)
    lines = [] if prior is None else _prior_lines(schema, prior, effects)
    write_atomically(folder / PRIOR, csv_text([PRIOR_COLUMNS, *lines]))
    if effects:
        write_atomically(
            folder / EFFECTS, csv_text([EFFECT_COLUMNS, *_effect_lines(schema, effects)])
        )


def directions_of(weights: Array, effects: Effects | None, schema: Schema) -> Array:
    """[classes, features]: 1 or -1 where more of a feature says one thing, and otherwise 0."""
    if effects:
        return effects.directions(levels_of(schema))
    return np.asarray(np.sign(weights) * schema.features.directed)


def _prior_lines(schema: Schema, prior: Array, effects: Effects | None) -> Iterator[list[object]]:
    names, directions = schema.features.names, directions_of(prior, effects, schema)
    for name, row, signs in zip(schema.classes, prior, directions, strict=True):
        for at in np.argsort(-np.abs(row), kind="stable")[: np.count_nonzero(row)]:
            yield [name, names[at], float(abs(row[at])), int(signs[at]) or None]


def _effect_lines(schema: Schema, effects: Effects) -> Iterator[list[object]]:
    levels, positive = levels_of(schema), schema.positive_class
    names, classes = schema.features.names, len(schema.classes)
    is_known = effects.get_known_mask(levels)
    odds = classes / (classes - 1)  # from a centred logit to the log-odds against the others' mean
    for number in range(classes) if positive is None else [positive]:
        name, main = schema.classes[number], odds * effects.main[number]
        for at, column in compress(enumerate(levels.columns), is_known[number]):
            for value, share, effect in zip(
                column.values, column.shares, main[levels.of_column(at)], strict=True
            ):
                if share > 1e-3 or value != OTHER:
                    yield [name, names[at], spelt(value), round(float(effect), 3) + 0.0]
        for pair, cells in zip(effects.pairs, odds * effects.joint[number], strict=True):
            for groups in product(*(np.flatnonzero(levels.group_shares(at) > 1e-3) for at in pair)):
                values = (
                    levels.columns[at].group_name(int(g))
                    for at, g in zip(pair, groups, strict=True)
                )
                both = AND.join(names[at] for at in pair)
                yield [name, both, AND.join(values), round(float(cells[groups]), 3) + 0.0]


def read_explanation(folder: Path, name: str) -> pd.DataFrame:
    """PRIOR or EFFECTS, with the names as the study has them. Empty if there is no such file."""
    if not (folder / name).exists():
        return pd.DataFrame(columns=PRIOR_COLUMNS if name == PRIOR else EFFECT_COLUMNS)
    return read_named(folder / name, ["class", "feature", "value"])


def read_prior(folder: Path, schema: Schema) -> Array:
    """Signed [classes, features], as `write_explanation` was given it, but for curves that bend."""
    classes = {as_plain_text(name): row for row, name in enumerate(schema.classes)}
    features = {as_plain_text(name): column for column, name in enumerate(schema.features.names)}
    prior = np.zeros((len(classes), len(features)), np.float32)
    with (folder / PRIOR).open(encoding="utf-8", newline="") as file:
        for line in csv.DictReader(file):
            signed = float(line["weight"]) * int(line["direction"] or 1)
            prior[classes[line["class"]], features[line["feature"]]] = signed
    return prior


def read_description(folder: Path) -> tuple[Study, Schema]:
    if not (folder / SCHEMA).is_file():
        raise UserError(f"{folder} is not a run folder: it has no {SCHEMA}.")
    try:
        schema = Schema.model_validate(
            migrations.schema(json.loads((folder / SCHEMA).read_bytes()))
        )
    except ValueError, KeyError, TypeError:
        raise UserError(f"{folder / SCHEMA} is damaged, or from a newer Fedlantern.") from None
    return read_study(folder / STUDY), schema
