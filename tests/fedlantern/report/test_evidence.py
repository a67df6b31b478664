import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from fedlantern.report.evidence import Evidence, Score, real_gaps, standard_errors_apart
from fedlantern.report.summary import gap_text, joining_text


def accuracy(right, rows):
    low, high = binomtest(right, rows).proportion_ci(method="wilson")
    return Score("accuracy", right / rows, low, high, rows, digits=2)


def test_a_difference_is_measured_as_newcombe_does():
    # His example (a) of 1998: 56/70 - 48/80 is 0.2, with a lower limit of 0.0524.
    apart = standard_errors_apart(accuracy(56, 70), accuracy(48, 80))
    assert apart == pytest.approx(1.96 * 0.2 / (0.2 - 0.0524), abs=0.005)


def test_a_real_gap_is_named():
    sexes = {"female": {"accuracy": accuracy(30, 50)}, "male": {"accuracy": accuracy(132, 150)}}
    assert gap_text(real_gaps({"sex": sexes})["sex"], "where sex is") == (
        "Accuracy is 60% where sex is female, and 88% where sex is male. "
        "That gap is unlikely to be chance."
    )


def test_chance_alone_seldom_makes_a_gap_among_many_sites():
    random, scores = np.random.default_rng(0), [accuracy(right, 60) for right in range(61)]
    draws = random.binomial(60, 0.8, (200, 20))
    found = [
        real_gaps({"": {str(n): {"accuracy": scores[k]} for n, k in enumerate(d)}}) for d in draws
    ]
    assert np.mean([bool(gaps) for gaps in found]) <= 0.05


def test_joining_is_said_to_help_only_as_surely_as_it_is_known():
    right = {"a": (90, 60), "b": (82, 80), "c": (70, 74), "d": (80, 80)}
    lines = [
        vars(accuracy(count, 100)) | {"scope": scope, "name": site, "score": "accuracy"}
        for site, both in right.items()
        for scope, count in zip(["site", "alone"], both, strict=True)
    ]
    evidence = Evidence.of(pd.Series(), pd.DataFrame(), pd.DataFrame(lines))
    verdicts = evidence.compare_with_local_models("accuracy")
    assert verdicts == {"a": "clearly better", "b": "better", "c": "worse", "d": "the same"}
    assert joining_text(verdicts, "accuracy").endswith(
        "accuracy is higher at 2 sites (1 beyond chance), lower at 1 site (within chance) "
        "and the same at 1 site."
    )


def test_a_withheld_value_is_shown_as_its_range():
    assert str(Score("accuracy", math.nan, 0.7, 0.9, 80)) == "70.0% to 90.0%"
