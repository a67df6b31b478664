"""A table with every kind of column, and new rows that are awkward in every way."""

import numpy as np
import pandas as pd

import fedlantern
from common.formats.model_folder import write_schema
from tests.support import patients

QUICK = {"sites": 2, "rounds": 2, "initial": 150, "explain": False}


def admissions(rows, seed=0):
    random = np.random.default_rng(seed)
    days = pd.to_timedelta(random.integers(0, 900, rows), "D")
    table = patients(rows, seed).assign(
        smoker=random.choice(["yes", "no"], rows),
        admitted=(pd.Timestamp("2023-01-01") + days).strftime("%Y-%m-%d"),
        label=random.choice(["Côte d'Or", "a+b (x)", "Straße", "1", "2.5", "x-ray"], rows),
        stamp=1.7e9 + random.normal(0, 40, rows).round(1),  # too fine for 32 bits
        insured=random.integers(0, 2, rows),
    )
    for name in ["exercise", "ward", "smoker", "admitted"]:
        table[name] = table[name].mask(random.random(rows) < 0.15)
    return table


ODD = {
    "age": [np.nan, 1e12, -1e12, 0, 999, -9, 99, 42.5],
    "exercise": [-999, 9999, -1, -9, 99, 7, 1e300],
    "ward": ["Mars", " icu ", "GENERAL", "NA", "?", "tbc", "None", "ICU2"],
    "label": ["côte  D’or", "A+B (X)", "aab x", "STRASSE", "1.0", "2,5", "2.50", "X–ray", None],
    "smoker": ["Y", "FALSE", " No", "true", "1", "0", "unknown", "N/A", "UNK", "2", "-"],
    "admitted": [
        *("2024-02-29", "2023-12-31 23:59:58", "2024-03-01T06:30", "2024-06-01T12:00:00.5Z"),
        *("1900-01-01", "9999-12-31", "1970-01-01", "2100-03-01", "2023-05-05", "unknown"),
    ],
}


def awkward_rows(count):
    rows = admissions(count, seed=1).drop(columns="outcome")
    for name, cells in ODD.items():
        rows.loc[rows.sample(len(cells), random_state=len(name)).index, name] = cells
    rows.iloc[5] = np.nan
    return rows


def trained(out, rows=None, threshold=None, **settings):
    missing = {"age": [42.5], "ward": ["TBC"], "admitted": ["2023-05-05"]}
    if rows is None:
        rows, settings = admissions(600), {"missing": missing, "numeric": "stamp"} | settings
    run = fedlantern.simulate(rows, "outcome", out=out, **QUICK | settings)
    write_schema(out, run.schema.model_copy(update={"threshold": threshold}))
    return fedlantern.load(out, run.study.model)
