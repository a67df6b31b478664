"""A model's scores with their intervals, and which differences chance does not explain."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import pandas as pd

ENOUGH_ROWS, WIDEST_INTERVAL = 30, 0.35  # for an accuracy that is worth a conclusion
LEVEL = 0.05
MAX_ACCURACY_EXCESS = 0.05  # over the balanced accuracy
COMPARED = ["accuracy", "sensitivity", "specificity", "auroc"]
TITLES = {
    "accuracy": "Accuracy",
    "commonest_class_accuracy": "Always guessing",
    "balanced_accuracy": "Balanced accuracy",
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "positive_predictive_value": "Positive predictive value",
    "negative_predictive_value": "Negative predictive value",
    "calibration_error": "Calibration error",
    "calibration_slope": "Calibration slope",
}
_NOT_SHARES = {"auroc", "average_precision", "calibration_error", "calibration_slope"}


def get_metric_name(metric: str) -> str:
    """Return the title of `metric` as it is written inside a sentence."""
    title = TITLES[metric]
    return title if title.isupper() else title.lower()


@dataclass(frozen=True)
class Score:
    """Any of its numbers may be NaN."""

    name: str
    value: float
    low: float  # the 95% interval
    high: float
    rows: float
    digits: int = 3  # that can be trusted

    @property
    def estimate(self) -> float:
        return (self.low + self.high) / 2 if math.isnan(self.value) else self.value

    @property
    def text(self) -> str:
        return self._span(self.value)

    @property
    def interval(self) -> str:
        return self._span(self.low, self.high)

    @property
    def brief(self) -> str:
        return self.text or self.interval

    def __str__(self) -> str:
        if self.text and self.interval:
            return f"{self.text} (95% interval {self.interval})"
        return self.brief

    def _span(self, *ends: float) -> str:
        pattern = f".{self.digits}f" if self.name in _NOT_SHARES else f".{self.digits - 2}%"
        known = not any(map(math.isnan, ends))
        return " to ".join(format(end, pattern) for end in ends) if known else ""


type Scores = dict[str, Score]


class Gap(NamedTuple):
    lower: str
    higher: str
    low_score: Score
    high_score: Score


@dataclass(frozen=True)
class Evidence:
    scopes: Mapping[str, Mapping[str, Scores]]  # by scope, name and score, as in scores.csv

    @classmethod
    def of(cls, last: pd.Series, by_site: pd.DataFrame, final: pd.DataFrame | None) -> Evidence:
        """From the last lines of metrics.csv and sites.csv, overlaid with scores.csv."""
        scopes = {
            "all": {"": dict(_in_line(last, digits=3))},
            "site": {own["site"]: dict(_in_line(own, digits=2)) for _, own in by_site.iterrows()},
        }
        for line in [] if final is None else final.to_dict("records"):
            scope, name = line["scope"], line["score"]
            own = scopes.setdefault(scope, {}).setdefault(line["name"] * (scope != "all"), {})
            numbers = line["value"], line["low"], line["high"], line["rows"]
            score = Score(name, *numbers, digits=3 if scope == "all" else 2)
            if score.brief:
                own[name] = score
        return cls(scopes)

    @property
    def overall(self) -> Scores:
        return self.scopes["all"][""]

    def by(self, scope: str) -> dict[str, Scores]:
        return {name: own for name, own in self.scopes.get(scope, {}).items() if own}

    @property
    def subgroups(self) -> dict[str, dict[str, Scores]]:
        """By column, and then by value."""
        columns: dict[str, dict[str, Scores]] = {}
        for name, own in self.by("subgroup").items():
            column, _, value = name.partition(" = ")
            columns.setdefault(column, {})[value] = own
        return columns

    @property
    def weakest_classes_first(self) -> dict[str, Scores]:
        def found(name: str) -> float:
            return own.estimate if (own := classes[name].get("sensitivity")) else math.inf

        classes = self.by("class")
        return {name: classes[name] for name in sorted(classes, key=found)}

    @property
    def is_enough(self) -> bool:
        own = self.overall.get("accuracy")
        return own is not None and not (
            own.rows < ENOUGH_ROWS or own.high - own.low > WIDEST_INTERVAL
        )

    def is_imbalanced(self, class_count: int) -> bool:
        """Return whether accuracy overstates the model.

        It does if a constant prediction has at most half the error rate that it would have on
        balanced classes, or if the accuracy is well above the balanced accuracy.
        """
        estimates = defaultdict(lambda: math.nan, {n: s.estimate for n, s in self.overall.items()})
        return (
            estimates["commonest_class_accuracy"] >= (1 + 1 / class_count) / 2
            or estimates["accuracy"] - estimates["balanced_accuracy"] > MAX_ACCURACY_EXCESS
        )

    @property
    def subgroup_gaps(self) -> dict[str, Gap]:
        return real_gaps(self.subgroups)

    @property
    def site_gap(self) -> Gap | None:
        return real_gaps({"": self.by("site")}).get("")

    def compare_with_local_models(self, metric: str) -> dict[str, str]:
        """Return how the shared model compares by `metric`, at each site that has both scores."""
        together, verdicts = self.by("site"), {}
        for site, alone in self.by("alone").items():
            if metric in alone and (shared := together.get(site, {}).get(metric)):
                gain = round(shared.estimate - alone[metric].estimate, 2)
                clear = standard_errors_apart(shared, alone[metric]) > _critical(1)
                verdict = "better" if gain > 0 else "worse" if gain < 0 else "the same"
                verdicts[site] = f"clearly {verdict}" if clear and gain else verdict
        return verdicts


def sort_worst_first(
    groups: Mapping[str, Scores], metric: str, gap: Gap | None
) -> dict[str, Scores]:
    """Sort by `metric`, after the lower group of `gap` and the worst group by each other metric."""

    def get_estimate(name: str, metric: str) -> float:
        return score.estimate if (score := groups[name].get(metric)) else math.inf

    first = {gap.lower} if gap else set()
    for other in COMPARED:
        if scored := [name for name in groups if other in groups[name]]:
            first.add(min(scored, key=partial(get_estimate, metric=other)))
    names = sorted(
        groups,
        key=lambda name: (
            name not in first,
            get_estimate(name, metric),
            get_estimate(name, "accuracy"),
        ),
    )
    return {name: groups[name] for name in names}


def real_gaps(families: Mapping[str, Mapping[str, Scores]]) -> dict[str, Gap]:
    """Each family's surest gap, if it stands after Bonferroni's correction for all comparisons."""
    compared = [
        (standard_errors_apart(groups[a][score], groups[b][score]), family, a, b, score)
        for family, groups in families.items()
        for a, b in combinations(groups, 2)
        for score in COMPARED
        if score in groups[a] and score in groups[b]
    ]
    gaps: dict[str, Gap] = {}
    for apart, family, a, b, score in sorted(compared, reverse=True):
        if apart <= _critical(len(compared)):
            break
        own = {name: families[family][name][score] for name in (a, b)}
        lower, higher = (a, b) if own[a].estimate < own[b].estimate else (b, a)
        gaps.setdefault(family, Gap(lower, higher, own[lower], own[higher]))
    return gaps


def standard_errors_apart(one: Score, other: Score) -> float:
    """From the halves of their intervals that face each other (Newcombe's square-and-add)."""
    lower, higher = sorted([one, other], key=lambda score: score.estimate)
    margin = math.hypot(lower.high - lower.estimate, higher.estimate - higher.low)
    return _critical(1) * (higher.estimate - lower.estimate) / margin if margin > 0 else 0.0


def _critical(comparisons: int) -> float:
    return NormalDist().inv_cdf(1 - LEVEL / 2 / comparisons)


def _in_line(line: pd.Series, digits: int) -> Iterator[tuple[str, Score]]:
    for name in TITLES:
        keys = [name, f"{name}_low", f"{name}_high", "test_rows"]
        value, low, high, rows = (float(line.get(key, math.nan)) for key in keys)
        rows = math.nan if name in ("sensitivity", "specificity") else rows  # of one class
        if (score := Score(name, value, low, high, rows, digits)).text:
            yield name, score
