"""What the model does at each probability: its curves, and the confusion at the chosen one."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from common.record import Array
from fedlantern.report import charts

DIAGONAL = np.array([[0.0, 0.0], [1.0, 1.0]])
LARGEST_MATRIX, MISTAKES_SHOWN = 5, 10


class Confusion(NamedTuple):
    classes: list[str]
    rows: dict[tuple[str, str], int]  # by label and prediction

    @classmethod
    def of(cls, lines: pd.DataFrame, classes: list[str]) -> Confusion:
        known = lines.dropna(subset="rows").to_dict("records")
        return cls(classes, {(n["label"], n["prediction"]): int(n["rows"]) for n in known})

    @property
    def fits_a_matrix(self) -> bool:
        return len(self.classes) <= LARGEST_MATRIX

    @property
    def commonest_mistakes(self) -> list[tuple[str, str, int]]:
        wrong = [(*pair, rows) for pair, rows in self.rows.items() if rows and pair[0] != pair[1]]
        return sorted(wrong, key=lambda mistake: -mistake[2])[:MISTAKES_SHOWN]


def threshold_charts(lines: pd.DataFrame) -> dict[str, charts.LineChart]:
    """Of `roc`, `precision` and `decision`, those for which thresholds.csv has points."""

    def points(*columns: str) -> Array:
        return lines[list(columns)].dropna().to_numpy(float)

    lines = lines.sort_values("threshold").assign(false_alarms=1 - lines["specificity"])
    found = {}
    if len(roc := points("false_alarms", "sensitivity")):
        found["roc"] = charts.unit_chart(
            {"This model": np.vstack([[1, 1], roc, [0, 0]]), "Guessing": DIAGONAL}
        )
    if len(precision := points("sensitivity", "precision")):
        found["precision"] = charts.unit_chart({"This model": precision})
    if len(model := points("threshold", "net_benefit")):
        everyone = points("threshold", "net_benefit_of_all")
        top = np.concatenate([model[:, 1], everyone[:, 1], [0.001]]).max()
        policies = {"By this model": model, "On all": everyone, "On none": DIAGONAL * [1, 0]}
        drawn = {name: _until_below(line, -top / 5) for name, line in policies.items() if len(line)}
        found["decision"] = charts.line_chart(
            drawn, across=charts.UNIT, up=np.array([-top / 5, top])
        )
    return found


def calibration_chart(lines: pd.DataFrame) -> charts.LineChart:
    observed = lines[["predicted", "observed"]].to_numpy(float)
    return charts.unit_chart({"This model": observed, "Perfect": DIAGONAL})


def _until_below(line: Array, floor: float) -> Array:
    """A net benefit falls without bound, so its line ends where it leaves the chart."""
    below = np.flatnonzero(line[:, 1] < floor)
    if not len(below) or below[0] == 0:
        return line
    inside, outside = line[below[0] - 1], line[below[0]]
    edge = inside + (outside - inside) * (inside[1] - floor) / (inside[1] - outside[1])
    return np.vstack([line[: below[0]], edge])
