"""Calibration and net benefit in a run's files, against direct computation from held-out.csv."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_classification

import fedlantern
from server_app.evaluate.calibration import Calibration
from tests.server_app.evaluate.trials import evaluate_scores


def make_table(class_count):
    features, labels = make_classification(
        900, 6, n_informative=6, n_redundant=0, n_classes=class_count, class_sep=2, random_state=0
    )
    return pd.DataFrame(features).add_prefix("x").assign(y=[f"c{label}" for label in labels])


def simulate(table, output_directory):
    settings = {"sites": 2, "rounds": 1, "initial": 40, "explain": False, "test_share": 0.5}
    return fedlantern.simulate(table, "y", out=output_directory, **settings)


def read_top_class(run):
    """Return each held-out row's top probability, and whether that class is its label."""
    held_out = pd.read_csv(run.folder / "held-out.csv")
    probabilities = held_out.filter(like="p_")
    return probabilities.max(axis=1), probabilities.idxmax(axis=1) == "p_" + held_out["label"]


def compute_ece(confidences, is_correct):
    bin_indices = np.minimum(confidences * 10, 9).astype(int)
    return np.abs(np.bincount(bin_indices, confidences - is_correct)).sum() / len(confidences)


def get_ece_row(run):
    return run.scores.query("scope == 'all'").set_index("score").loc["calibration_error"]


@pytest.fixture(scope="module")
def multiclass_run(tmp_path_factory):
    return simulate(make_table(6), tmp_path_factory.mktemp("run"))


def test_multiclass_calibration_is_of_the_top_class(multiclass_run):
    confidences, is_correct = read_top_class(multiclass_run)
    expected, row = compute_ece(confidences, is_correct), get_ece_row(multiclass_run)
    assert row["value"] == pytest.approx(expected, abs=0.003)
    assert row["low"] < expected < row["high"]
    assert multiclass_run.metrics["calibration_error"].iloc[-1] == row["value"]

    curve = pd.read_csv(multiclass_run.folder / "calibration.csv")
    observed, predicted = calibration_curve(is_correct, confidences, n_bins=10, strategy="uniform")
    assert curve["rows"].sum() == len(confidences)
    assert curve["observed"].tail(4).tolist() == pytest.approx(observed[-4:], abs=0.005)
    assert curve["predicted"].tail(4).tolist() == pytest.approx(predicted[-4:], abs=0.005)


def test_the_interval_is_wide_on_twelve_correct_rows(multiclass_run, tmp_path):
    table = make_table(6)
    correct = table[multiclass_run.predict(table) == table["y"]]
    rows = correct[correct["y"] < "c2"].groupby("y").head(6)
    evaluation = fedlantern.evaluate(multiclass_run.folder, rows, out=tmp_path)
    row = get_ece_row(evaluation)
    assert row["value"] == pytest.approx(compute_ece(*read_top_class(evaluation)), abs=0.005)
    assert row["high"] - row["low"] > 0.25


@pytest.mark.parametrize("row_count", [12, 100, 2_000])
@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_interval_covers_the_population_error(row_count, temperature):
    random = np.random.default_rng(0)
    logits = 3 * random.normal(size=(20_000, 5))
    accuracies, confidences = (softmax(logits / t, axis=1).max(axis=1) for t in (1, temperature))
    expected, is_covered = compute_ece(confidences, accuracies), []
    for indices in random.integers(len(logits), size=(60, row_count)):
        sample, is_correct = confidences[indices], random.random(row_count) < accuracies[indices]
        results = evaluate_scores(np.column_stack([1 - sample, sample]), is_correct.astype(int))
        _, low, high, _ = Calibration(results.curves[0]).estimate_error()
        is_covered.append(low <= expected <= high)
        assert high - low < 4 / row_count**0.5
    assert np.mean(is_covered) >= 0.9


def test_net_benefit_is_given_only_at_thresholds_of_bounded_odds(tmp_path):
    run = simulate(make_table(2), tmp_path)
    held_out = pd.read_csv(tmp_path / "held-out.csv")
    is_positive = held_out["label"] == run.schema.positive
    points = pd.read_csv(tmp_path / "thresholds.csv")
    assert points.loc[0, ["threshold", "net_benefit"]].tolist() == [1, 0]
    assert points["net_benefit_of_all"].isna().equals(points["threshold"] > 0.99)
    assert points.filter(like="net_benefit").min(axis=None) >= -99
    for point in points.dropna().itertuples():
        weights = np.where(is_positive, 1, -point.threshold / (1 - point.threshold))
        is_flagged = held_out[f"p_{run.schema.positive}"] >= point.threshold
        assert point.net_benefit == pytest.approx((weights * is_flagged).mean(), abs=0.005)
        assert point.net_benefit_of_all == pytest.approx(weights.mean(), abs=0.005)
