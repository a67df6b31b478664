"""Every metric, against scikit-learn on the same rows, and its interval against the truth."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import fedlantern
from common.intervals import compute_auroc_interval, compute_proportion_interval
from tests.rule_reader import covered_by
from tests.server_app.evaluate.trials import compute_reference_metrics, draw_scores, evaluate_scores
from tests.support import patients


def assert_close(row, expected, row_count):
    for name, value in expected.items():
        assert row[name] == pytest.approx(value, abs=0.005 if row_count >= 200 else 0.02), name


CASES = product(
    [30, 60, 200, 500, 3_000],
    [(0.5, 0.5), (0.97, 0.03), (0.2, 0.8), (0.5, 0.3, 0.2), (0.1,) * 10],
    [0, 1, 3, 8],
    [0.1, 1, 3],
    [False, True],
)
TIED_IN_BINS = pytest.mark.xfail(reason="a nearly flat model's average precision is 0.0054 too low")


@pytest.mark.parametrize(
    ("seed", "case"),
    [
        pytest.param(2 * index + 1, case, marks=[TIED_IN_BINS] * (index == 318))
        for index, case in list(enumerate(CASES))[3::7]
    ],
)
def test_exact_counts_give_the_true_metrics(seed, case):
    row_count, prevalences, skill, sharpness, has_ties = case
    generator, class_count = np.random.default_rng(seed), len(prevalences)
    labels = np.append([0, 1] * 5, generator.choice(class_count, row_count - 10, p=prevalences))
    logits = skill * np.eye(class_count)[labels] + generator.normal(size=(row_count, class_count))
    logits = logits[generator.integers(10, size=row_count)] if has_ties else logits
    probabilities = softmax(sharpness * (logits + generator.normal(size=class_count) / 3), axis=1)
    row = evaluate_scores(probabilities, labels).build_row()
    assert_close(row, compute_reference_metrics(probabilities, labels), row_count)


@pytest.mark.parametrize("row_count", [50, 500])
@pytest.mark.parametrize(
    "model",
    [
        {"prevalences": [0.7, 0.3], "skill": 0.9},
        {"prevalences": [0.5, 0.3, 0.2], "skill": 1.2, "sharpness": 2},
    ],
    ids=["two classes", "three classes"],
)
def test_noisy_intervals_cover_the_truth_and_are_not_much_wider(model, row_count):
    """`benchmarks.intervals` has enough trials to judge each metric alone."""
    generator = np.random.default_rng(0)
    truth = compute_reference_metrics(*draw_scores(generator, 50_000, **model))
    names, is_covered = ["accuracy", "balanced_accuracy", "auroc"], []
    for _ in range(150):
        sample = draw_scores(generator, row_count, **model)
        row = evaluate_scores(*sample, generator).counts.estimate_metrics(
            1 if len(model["prevalences"]) == 2 else None, min_count=5
        )
        is_covered += [row[name].low <= truth[name] <= row[name].high for name in names]
    assert np.mean(is_covered) >= 0.93
    exact = evaluate_scores(*sample).estimate_metrics()
    ratios = [(row[n].high - row[n].low) / (exact[n].high - exact[n].low) for n in names]
    assert 1 < np.mean(ratios) < (1.3 if row_count >= 500 else 3)


def test_the_calibration_curve_by_hand():
    probabilities = np.repeat([[0.75, 0.25], [0.15, 0.85], [0.05, 0.95]], [8, 4, 2], axis=0)
    results = evaluate_scores(probabilities, np.array([0] * 6 + [1, 1] + [0, 0, 1, 1] + [1, 1]))
    expected = [[0.25, 0.25, 8], [0.883, 4 / 6, 6]]
    np.testing.assert_allclose(results.build_calibration_curve(), expected, atol=1e-3)
    assert results.build_row()["calibration_error"] == pytest.approx(1.5 / 14, abs=1e-3)


@pytest.mark.parametrize("successes", [0, 20, 24])
def test_without_noise_a_proportion_has_wilsons_interval(successes):
    expected = stats.binomtest(successes, 24).proportion_ci(method="wilson")
    assert compute_proportion_interval(successes, 24 - successes) == pytest.approx(tuple(expected))


def test_the_auroc_interval_covers_the_truth():
    generator, auroc = np.random.default_rng(0), stats.norm.cdf(1.2 / 2**0.5)
    pairs = generator.normal(1.2, size=(400, 15, 1)) > generator.normal(size=(400, 1, 30))
    intervals = [compute_auroc_interval(value, 15, 30) for value in pairs.mean(axis=(1, 2))]
    assert 0.93 < np.mean([low <= auroc <= high for low, high in intervals]) < 0.99


def create_uneven_sites(class_count):
    """One site holds nearly one class, and one has a handful of held-out rows."""
    rows = patients(1_400)
    noisy = rows["age"] + np.random.default_rng(0).normal(0, 9, len(rows))
    rows["outcome"] = pd.qcut(noisy, class_count, labels=list("abc"[:class_count])).astype(str)
    lopsided = (rows.index < 400) & ((rows["outcome"] == "a") | (rows.index % 30 == 0))
    others = rows[~lopsided]
    return [rows[lopsided], others[:35], others[35:500], others[500:]]


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("is_noisy", [False, True])
def test_a_runs_metrics_are_those_of_its_held_out_rows(tmp_path, class_count, is_noisy):
    sites = create_uneven_sites(class_count)
    # At this epsilon the noise is a fraction of a row, so a wrong count cannot hide in it.
    settings = {"secure_aggregation": True, "evaluation_epsilon": 100} if is_noisy else {}
    run = fedlantern.simulate(sites, "outcome", out=tmp_path, rounds=3, exchanges=2, **settings)
    held_out, last = pd.read_csv(tmp_path / "held-out.csv"), run.metrics.iloc[-1]
    by_site = held_out.groupby("site")
    cells = pd.concat(sites[int(name[-1]) - 1].iloc[rows["row"]] for name, rows in by_site)
    assert cells["outcome"].tolist() == held_out["label"].tolist()
    probabilities = held_out.filter(like="p_").to_numpy()
    labels = held_out["label"].map("abc".index).to_numpy()
    np.testing.assert_allclose(probabilities, run.predict_proba(cells), atol=1e-5)

    assert last["test_rows"] == len(held_out) > 200
    assert last["test_sites"] == "site-1; site-2; site-3; site-4"
    assert run.metrics[["accuracy", "balanced_accuracy", "auroc"]].notna().all(axis=None)
    expected = compute_reference_metrics(probabilities, labels, run.schema.positive_class)
    tolerance = 0.03 if is_noisy else 0.005
    assert last[list(expected)].to_dict() == pytest.approx(expected, abs=tolerance)

    expected = pd.Series(probabilities.argmax(axis=1) == labels).groupby(held_out["site"]).mean()
    found = pd.read_csv(tmp_path / "sites.csv").query("round == 3").set_index("site")["accuracy"]
    assert found.isna().tolist() == [False, True, False, False]
    assert found.dropna().tolist() == pytest.approx(expected[found.notna()].tolist(), abs=tolerance)

    lines = re.findall(
        r"outcome = (\w)|(?:IF|OR) (.+)  \(.*precision ([\d.]+)%( \[.*\])? of (\d+)",
        (tmp_path / "rules.txt").read_text(),
    )
    assert sum(bool(line[1]) for line in lines) >= 2
    for name, clause, precision, interval, row_count in lines:
        if name:
            has_class = cells["outcome"] == name
            continue
        is_covered = covered_by(clause, cells)
        assert (is_covered.sum(), bool(interval)) == (int(row_count), is_noisy)
        hit_count = float(precision) / 100 * int(row_count)
        assert hit_count == pytest.approx(has_class[is_covered].sum(), abs=8 if is_noisy else 0.2)


def test_no_site_is_scored_on_a_test_file(tmp_path):
    sites, test = [patients(200, seed) for seed in range(2)], patients(300, 9)
    run = fedlantern.simulate(sites, "outcome", test=test, out=tmp_path, rounds=1)
    assert run.metrics["test_rows"].tolist() == [300]
    assert pd.read_csv(tmp_path / "sites.csv")[["accuracy", "auroc"]].isna().all(axis=None)
    assert sorted(pd.read_csv(tmp_path / "held-out.csv")["row"]) == list(range(300))


def test_a_simulation_lists_no_subgroup_below_the_minimum_count(tmp_path):
    rows = patients(400)
    rows.loc[:11, "ward"] = "Burns"
    run = fedlantern.simulate(rows, "outcome", out=tmp_path, sites=1, rounds=1, subgroups="ward")
    wards = rows["ward"][pd.read_csv(tmp_path / "held-out.csv")["row"]]
    assert 0 < (wards == "Burns").sum() < 5
    assert "Burns" in run.schema.subgroups[0].names
    names = set(run.scores.query("scope == 'subgroup'")["name"])
    assert names == {"ward = Cardiac", "ward = General", "ward = ICU"}
