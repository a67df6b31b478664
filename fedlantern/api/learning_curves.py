"""What a set of learning curves says, and how sure that is.

`curves` has the columns of metrics.csv, with `contender` and `seed`. Intervals are at 95%.
"""

import math

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import stdtrit

from common.errors import UserError
from common.record import Array

SCORES = ["accuracy", "balanced_accuracy", "auroc", "average_precision"]
FINAL_ROUNDS = 3
RESAMPLES = 1_000
SEEDS_TO_RESAMPLE = 5  # with fewer, resamples only repeat the few seeds, and look too sure


def by_seed(curves: pd.DataFrame, contender: str, column: str) -> Array:
    """[seeds, rounds]."""
    own = curves[curves["contender"] == contender]
    return own.pivot(index="seed", columns="round", values=column).to_numpy(float)


def _scored(curves: pd.DataFrame, score: str) -> pd.DataFrame:
    """The rounds for which every run has a score, so that all means are over the same ones."""
    counts = curves.groupby("round")[score].transform("count")
    complete = curves[counts == curves.groupby(["contender", "seed"]).ngroups]
    if complete.empty:
        raise UserError(f"No round has a figure for {score}: too few rows are held out.")
    return complete


def mean_curves(curves: pd.DataFrame, score: str) -> dict[str, Array]:
    """For each contender, its mean labels and score after each round."""
    return {
        str(name): own.groupby("round")[["labels", score]].mean().to_numpy()
        for name, own in _scored(curves, score).groupby("contender", sort=False)
    }


def half_width(values: Array) -> float:
    """Of Student's interval for the mean."""
    if len(values) < 2:
        return math.nan
    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5)


def saving(labels: Array, scores: Array, baseline_labels: Array, baseline_scores: Array) -> float:
    """The labels that the baseline needs to reach the lower final score, over the curve's.

    Both are read from their closest rising fit, which averages a lucky round with the dip after it.
    Swapping the curves gives the reciprocal.
    """
    own, base = isotonic_regression(scores).x, isotonic_regression(baseline_scores).x
    goal = min(own[-FINAL_ROUNDS:].mean(), base[-FINAL_ROUNDS:].mean())
    return _labels_to_reach(goal, baseline_labels, base) / _labels_to_reach(goal, labels, own)


def _labels_to_reach(goal: float, labels: Array, rising: Array) -> float:
    """A curve that starts above the goal is charged for its first point."""
    reached = int(np.searchsorted(rising, goal - 1e-12))
    crossing = slice(max(reached - 1, 0), reached + 1)
    return float(np.interp(goal, rising[crossing], labels[crossing]))


def _saving_interval(*by_seeds: Array) -> tuple[float, float]:
    """From resampled seeds of `saving`'s arguments. NaN if they are too few, or all agree."""
    if (seeds := len(by_seeds[0])) < SEEDS_TO_RESAMPLE:
        return math.nan, math.nan
    resamples = np.random.default_rng(0).integers(seeds, size=(RESAMPLES, seeds))
    savings = [saving(*(each[drawn].mean(0) for each in by_seeds)) for drawn in resamples]
    low, high = np.percentile(savings, [2.5, 97.5])
    return (math.nan, math.nan) if math.isclose(low, high) else (low, high)


def table(curves: pd.DataFrame, score: str, baseline: str) -> pd.DataFrame:
    curves = _scored(curves, score)
    base, base_labels = by_seed(curves, baseline, score), by_seed(curves, baseline, "labels")
    lines = {}
    for name in curves["contender"].unique():
        own, labels = by_seed(curves, name, score), by_seed(curves, name, "labels")
        low, high = _saving_interval(labels, own, base_labels, base)
        # A seed gives both the same split, so the difference is taken seed by seed.
        each = {
            "mean": own.mean(1),
            "final": own[:, -FINAL_ROUNDS:].mean(1),
            "gain": (own - base).mean(1),
        }
        lines[name] = {
            **{key: values.mean() for key, values in each.items()},
            **{f"{key}_margin": half_width(values) for key, values in each.items()},
            "saving": saving(labels.mean(0), own.mean(0), base_labels.mean(0), base.mean(0)),
            "saving_low": low,
            "saving_high": high,
        }
    return pd.DataFrame(lines).T.rename_axis("strategy").sort_values("mean", ascending=False)


def judgement(gain: float, margin: float) -> str:
    if not abs(gain) > margin:
        return "within the noise"
    return "better" if gain > 0 else "worse"


def as_text(lines: pd.DataFrame, score: str, baseline: str) -> str:
    def percent(line: pd.Series, key: str) -> str:
        return f"{100 * line[key]:.2f} ± {100 * line[f'{key}_margin']:.2f}".removesuffix(" ± nan")

    def saved(line: pd.Series) -> str:
        # Rounded outwards, so that a narrow interval does not shrink to a point.
        low, high = np.floor(10 * line["saving_low"]) / 10, np.ceil(10 * line["saving_high"]) / 10
        return f"{line['saving']:.1f}x ({low:.1f}-{high:.1f})".removesuffix(" (nan-nan)")

    rows = {
        name: {
            "mean of curve": percent(line, "mean"),
            "final": percent(line, "final"),
            "labels saved": "" if name == baseline else saved(line),
            f"against {baseline}": ""
            if name == baseline
            else judgement(line["gain"], line["gain_margin"]),
        }
        for name, line in lines.iterrows()
    }
    return f"{score} in %, with 95% intervals over the seeds\n{pd.DataFrame(rows).T.to_string()}"


def verdict(curves: pd.DataFrame, score: str) -> str:
    curves = _scored(curves, score)
    means = {name: by_seed(curves, name, score).mean(1) for name in curves["contender"].unique()}
    best = max(means, key=lambda name: means[name].mean())
    leads = {name: means[best] - own for name, own in means.items() if name != best}
    if len(means[best]) < 2:
        return f"{best} has the highest curve, but one seed cannot tell that from noise."
    close = [name for name, lead in leads.items() if not lead.mean() > half_width(lead)]
    if close:
        return (
            f"{best} has the highest curve. Its lead over {', '.join(close)} is within the noise."
        )
    return f"{best} has the highest curve, by more than the noise."
