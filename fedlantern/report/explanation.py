"""What the report says of the shared explanation."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from common.formats import model_folder
from common.formats.model_folder import AND
from common.modalities.image.display import data_url
from common.modalities.image.heat_map import before_grid, over_mean_image
from common.modalities.schema import NumberColumn, Schema
from common.record import Array
from fedlantern.report import charts

TOP_FEATURES, CURVES, CURVES_OF_MANY_CLASSES, LEVELS = 12, 6, 2, 12
FAITHFUL = 0.85  # agreement with the model, below which an explanation is not headlined
WORTH_A_WORD = 0.05  # a feature's share
LEAST_REACH = 0.25  # log-odds each way, so that a flat curve looks flat


class Feature(NamedTuple):
    name: str
    weight: float
    direction: int  # 0 for a category, or a curve that bends


class Effect(NamedTuple):
    """Of one column or pair, on the log-odds of a class."""

    feature: str
    curve: charts.LineChart | None  # for a number
    bars: list[tuple[str, float]]  # for other values
    reach: float  # the log-odds of a full bar


@dataclass(frozen=True)
class SharedExplanation:
    schema: Schema
    prior: Array  # signed [classes, features]
    lines: pd.DataFrame  # of prior.csv
    effect_lines: pd.DataFrame

    @classmethod
    def read(cls, folder: Path, schema: Schema) -> SharedExplanation | None:
        lines = model_folder.read_explanation(folder, model_folder.PRIOR)
        if lines.empty:
            return None
        effects = model_folder.read_explanation(folder, model_folder.EFFECTS)
        return cls(schema, model_folder.read_prior(folder, schema), lines, effects)

    @property
    def classes(self) -> list[str]:
        """Of two, one's explanation mirrors the other's."""
        positive = self.schema.positive_class
        is_known = positive is not None and self.prior[positive].any()
        return [self.schema.classes[positive or 0]] if is_known else self.schema.classes

    @property
    def leading(self) -> list[str]:
        """Over all classes, with two columns that act mainly together named as a pair."""
        shares = self.lines.groupby("feature")["weight"].sum() / self.lines["weight"].sum()
        top = shares.nlargest(3)
        names = [
            str(name) for name in top.index[(top >= WORTH_A_WORD) | bool(self.schema.vocabulary)]
        ]
        reaches = self.effect_lines.groupby("feature")["effect"].agg(np.ptp)
        for pair, reach in reaches.items():
            both = [name for name in shares.index if str(pair).startswith(name + AND)]
            both += [name for name in shares.index if str(pair).endswith(AND + name)]
            if len(both) == 2 and set(both) <= set(names) and reach > reaches.reindex(both).max():
                names[min(map(names.index, both))] = f"{both[0]} and {both[1]} as a pair"
                names = [name for name in names if name not in both]
        return names

    def heat_map(self, name: str) -> str | None:
        own = self.prior[self.schema.classes.index(name)]
        if not (self.schema.features.grid and own.any()):
            return None
        return data_url(over_mean_image(own, self.schema))

    def top_features(self, name: str) -> list[Feature]:
        """Of those that a heat map does not show."""
        named = self.schema.features.names[before_grid(self.schema)]
        own = self.lines[(self.lines["class"] == name) & self.lines["feature"].isin(named)]
        directions = own["direction"].fillna(0).astype(int)
        features = list(map(Feature, own["feature"], own["weight"], directions, strict=True))
        return features[: TOP_FEATURES if len(self.classes) <= 6 else TOP_FEATURES // 2]

    def effects(self, name: str) -> list[Effect]:
        """Of the pairs and the leading columns, all on one scale."""
        own = self.effect_lines[self.effect_lines["class"] == name]
        # Earlier versions wrote a curve that was not sent as zeros.
        own = own[own["effect"].ne(0).groupby(own["feature"]).transform("any")]
        known = set(own["feature"])
        count = CURVES if len(self.classes) <= 3 else CURVES_OF_MANY_CLASSES
        columns = {column.name: column for column in self.schema.columns}
        shown = [each.name for each in self.top_features(name) if each.name in known][:count]
        shown = [each for each in own["feature"].unique() if each not in columns][:count] + shown
        own = own[own["feature"].isin(shown)]
        found, reach = [], max(own["effect"].abs().max(), LEAST_REACH)
        for feature in shown if len(own) else ():
            lines, column = own[own["feature"] == feature], columns.get(feature)
            along, curve = pd.Series(np.nan, lines.index), None
            if isinstance(column, NumberColumn) and not column.is_flag:
                along = _positions(lines["value"], column)
            if along.count() > 1:
                points = np.stack([along, lines["effect"]], 1)[along.notna()]
                curve = charts.effect_chart(
                    points, own["effect"].min(), own["effect"].max(), LEAST_REACH
                )
                lines = lines[along.isna()]
            lines = lines.loc[lines["effect"].abs().nlargest(LEVELS).index.sort_values()]
            bars = list(zip(lines["value"], lines["effect"], strict=True))
            found.append(Effect(feature, curve, bars, reach))
        return found


def _positions(values: pd.Series, column: NumberColumn) -> pd.Series:
    """A date's is its year, with a fraction."""
    if column.kind == "number":
        return pd.to_numeric(values, errors="coerce")
    dates = pd.to_datetime(values, format="ISO8601", errors="coerce").dt
    return dates.year + dates.day_of_year / 366
