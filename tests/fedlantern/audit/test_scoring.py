"""The measures and the verdict: a null attack scores nothing, and a leak fails the audit."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_curve

from fedlantern.audit.game import Evidence
from fedlantern.audit.scoring import compute_tpr, score_evidence
from fedlantern.audit.verdict import judge_results


def score_features(features, bits, certainty=None):
    certainty = np.zeros(len(bits), int) if certainty is None else certainty
    return score_evidence(Evidence(features, certainty), np.ones(len(bits), bool), bits)


@pytest.mark.parametrize("feature_count", [1, 30])
def test_a_null_attack_has_no_advantage(feature_count):
    generator, bits = np.random.default_rng(0), np.arange(200) % 2
    scores = [score_features(generator.normal(size=(200, feature_count)), bits) for _ in range(30)]
    advantages = np.array([score.advantage for score in scores])
    assert abs(advantages.mean()) < 0.035  # the best threshold in hindsight would average 0.08
    assert advantages.std() < 1.25 * scores[0].advantage_std_error
    assert np.mean([score.tpr_at_1_percent_fpr for score in scores]) < 0.035


def test_the_measures_of_a_gaussian_shift_match_their_closed_forms():
    generator, bits = np.random.default_rng(0), np.arange(6_000) % 2
    features = generator.normal(size=(6_000, 3))
    features[:, 1] += 1.5 * bits
    score = score_features(features, bits)
    assert score.advantage == pytest.approx(2 * norm.cdf(0.75) - 1, abs=0.03)
    assert score.tpr_at_1_percent_fpr == pytest.approx(norm.sf(norm.isf(0.01) - 1.5), abs=0.05)


def test_tied_scores_are_interpolated_as_on_a_roc_curve():
    generator, bits = np.random.default_rng(0), np.arange(900) % 2
    scores = generator.integers(4, size=900) + bits * generator.integers(2, size=900)
    false_rates, true_rates, _ = roc_curve(bits, scores)
    expected = np.interp(0.01, false_rates, true_rates)
    assert compute_tpr(scores[bits == 1], scores[bits == 0]) == pytest.approx(expected)


def test_wrong_claims_of_certainty_are_counted_apart_and_few_trials_get_no_rates():
    score = score_features(np.zeros((4, 1)), np.array([1, 0, 0, 1]), np.array([1, -1, 1, 0]))
    assert (score.rows, score.certain, score.falsely_certain) == (4, 2, 1)
    assert np.isnan(score.advantage)


def build_results(advantage, std_error, certain=0):
    lines = [
        {"attack": "a", "target": target, "secret": secret, "advantage": value, "certain": count}
        for secret, pooled_advantage in [("membership", 0.3), ("label", 0.9)]
        for target, value, count in [
            ("transcript", advantage, certain),
            ("pooled", pooled_advantage, 0),
        ]
    ]
    return pd.DataFrame(lines).assign(
        rows=100,
        falsely_certain=0,
        advantage_std_error=std_error,
        tpr_at_1_percent_fpr=0.01,
        tpr_std_error=0.005,
    )


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (build_results(0.3, 0.01), "passed"),
        (build_results(0.3, 0.01, certain=1), "failed"),
        (build_results(0.5, 0.01), "failed"),  # though the pooled model gives more labels away
        (build_results(0.5, 0.1), "inconclusive"),
        (build_results(np.nan, np.nan), "inconclusive"),
    ],
)
def test_the_verdict_allows_for_sampling_error(results, expected):
    outcome, text = judge_results(results)
    assert outcome == expected
    assert f"Verdict: {expected}" in text
