"""The demo's table: made-up emergency arrivals. No row is a real patient, and the score that labels
them is only in the manner of an early-warning score."""

from itertools import cycle, islice

import numpy as np
import pandas as pd

ROWS_A_HOSPITAL = 1_500
CLASSES = ["routine", "urgent"]
RULE = (
    "The patients are made up. Call one urgent whose signs add up to 4 points. A point is a pulse "
    "15 above 78, breaths 3 above 16, oxygen 2 below 97, blood pressure 15 below 126, or a "
    "temperature 0.8 above 36.9. Fractions count, and confusion is 2."
)

# A sign's usual value, its spread, and the change that scores one point.
SIGNS = {
    "pulse": (78, 14, 15),
    "breaths a minute": (16, 2.8, 3),
    "oxygen saturation": (97, 1.8, -2),
    "blood pressure": (126, 15, -15),
    "temperature": (36.9, 0.6, 0.8),
}
URGENT_FROM = 4  # points
CONFUSION = 2  # points

# What an illness adds to each sign, in points, and how often it confuses.
ILLNESSES = {
    "bleeding": ([2.5, 0.5, 0, 2.5, 0], 0.1),
    "lungs": ([0.5, 2, 3, 0, 0], 0.05),
    "infection": ([1, 0.5, 0, 0.5, 2.5], 0.5),
}
# The mean age, the share who are ill, and the mix of ILLNESSES.
HOSPITALS = {
    "Chest Clinic": (62, 0.85, [0.02, 0.9, 0.08]),
    "City Trauma": (38, 0.65, [0.9, 0.05, 0.05]),
    "County General": (76, 0.5, [0.05, 0.1, 0.85]),
    "Riverside": (47, 0.2, [0.34, 0.33, 0.33]),
}


def arrivals(hospitals: int | None = None, seed: int = 0) -> pd.DataFrame:
    """Rows with a `hospital` and a `triage`. Beyond four hospitals, their kinds repeat."""
    tables = []
    for number, kind in enumerate(islice(cycle(HOSPITALS), hospitals or len(HOSPITALS))):
        repeat = number // len(HOSPITALS)
        table = _at_hospital(*HOSPITALS[kind], np.random.default_rng([seed, number]))
        tables.append(table.assign(hospital=f"{kind} {repeat + 1}" if repeat else kind))
    return pd.concat(tables, ignore_index=True)


def _at_hospital(
    age: float, ill: float, mix: list[float], random: np.random.Generator
) -> pd.DataFrame:
    rows = ROWS_A_HOSPITAL
    usual, spread, step = np.array(list(SIGNS.values())).T
    effects, confuses = map(np.array, zip(*ILLNESSES.values(), strict=True))
    illness = random.choice(len(ILLNESSES), rows, p=mix)
    severity = (random.random(rows) < ill) * random.uniform(0.2, 1.1, rows)
    signs = random.normal(usual + severity[:, None] * effects[illness] * step, spread)
    table = pd.DataFrame(signs, columns=list(SIGNS)).round(dict.fromkeys(SIGNS, 0))
    table["temperature"] = signs[:, -1].round(1)
    table["oxygen saturation"] = table["oxygen saturation"].clip(upper=100)
    confused = random.random(rows) < 0.03 + severity * confuses[illness]
    points = ((table.to_numpy() - usual) / step).clip(min=0).sum(axis=1) + CONFUSION * confused
    return table.convert_dtypes().assign(
        **{
            "state of mind": np.where(confused, "confused", "alert"),
            "age": random.normal(age, 12, rows).clip(18, 99).astype(int),
            "sex": random.choice(["female", "male"], rows),
            "came by": random.choice(["ambulance", "car", "foot"], rows),
            "triage": np.take(CLASSES, points >= URGENT_FROM),
        }
    )
