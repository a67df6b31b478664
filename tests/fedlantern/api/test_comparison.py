from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedlantern
from client_app.simulation.sites import readable_site_data, simulated_sites
from fedlantern.api import learning_curves, pooling
from fedlantern.api.references import reference_curves, with_best_peer
from tests.support import in_process, patients, small_study

LABELS = np.arange(100, 900, 100)
BASELINE = np.array([0.5, 0.6, 0.7, 0.75, 0.8, 0.8, 0.8, 0.8])  # at its final score from 500 labels
noisy_curves = st.lists(st.floats(0, 1), min_size=8, max_size=8).map(np.array)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        pytest.param([0.7, 0.9, 0.9, 0.9, 0.9, 0.9, 0.9, 0.9], 500 / 150, id="sooner"),
        pytest.param([0.9] * 8, 500 / 100, id="from the start"),
        pytest.param([0.5, 0.5, 0.5, 0.5, 0.6, 0.7, 0.7, 0.7], 300 / 600, id="ends lower"),
        pytest.param([0.5, 0.85, 0.6, 0.75, 0.8, 0.8, 0.8, 0.8], 1, id="one lucky round"),
    ],
)
def test_a_saving_by_hand(scores, expected):
    assert learning_curves.saving(LABELS, np.array(scores), LABELS, BASELINE) == pytest.approx(
        expected
    )


@given(noisy_curves, noisy_curves)
def test_a_saving_treats_both_curves_alike(one, other):
    assert learning_curves.saving(LABELS, one, LABELS, one) == 1
    assert learning_curves.saving(LABELS, one, 3 * LABELS, one) == pytest.approx(3)
    forth = learning_curves.saving(LABELS, one, LABELS + 7, other)
    assert forth * learning_curves.saving(LABELS + 7, other, LABELS, one) == pytest.approx(1)


@pytest.mark.parametrize(
    ("seeds", "spread", "shown"),
    [(4, 0.01, "3.3x  "), (5, 0, "3.3x  "), (5, 1e-4, "3.3x (3.3-3.4)")],
)
def test_a_saving_has_an_interval_only_from_enough_seeds_that_differ(seeds, spread, shown):
    curves = pd.concat(
        pd.DataFrame({"round": range(8), "labels": LABELS, "accuracy": scores}).assign(
            contender=name, seed=seed
        )
        for seed in range(seeds)
        for name, scores in {
            "random": BASELINE,
            "ours": [0.7 + spread * (seed - (seeds - 1) / 2)] + [0.9] * 7,
        }.items()
    )
    table = learning_curves.table(curves, "accuracy", "random")
    assert shown in learning_curves.as_text(table, "accuracy", "random")
    assert table.loc["random", "saving"] == 1


def test_differences_are_paired_by_seed_and_noise_is_called_noise():
    scores = {"random": [0.5, 0.7, 0.9], "steady": [0.52, 0.721, 0.919], "lucky": [0.62, 0.66, 0.9]}
    curves = pd.DataFrame(
        {"contender": name, "seed": seed, "round": 1, "labels": 10, "accuracy": score}
        for name, own in scores.items()
        for seed, score in enumerate(own)
    )
    table = learning_curves.table(curves, "accuracy", "random")
    low, high = stats.ttest_rel(scores["lucky"], scores["random"]).confidence_interval()
    assert table.loc["lucky", "gain_margin"] == pytest.approx((high - low) / 2)
    _, _, lucky, steady, _ = learning_curves.as_text(table, "accuracy", "random").splitlines()
    assert lucky.endswith("within the noise")
    assert steady.endswith("better")
    assert "lead over random, steady is within the noise" in learning_curves.verdict(
        curves, "accuracy"
    )


def test_validation_rows_come_from_training_and_never_from_the_test_set(tmp_path):
    def keys(side, validation):
        sites = simulated_sites(small_study(validation=validation), tmp_path, [patients(600)])
        return {key for each in readable_site_data(sites) for key in getattr(each, side).keys}

    assert keys("held_out", True) | keys("training", True) == keys("training", False)


def test_compare_runs_resumes_and_chooses_beta(patients_csv, tmp_path, caplog):
    def compare(*more):
        options = (
            "--label outcome --rounds 3 --set exchanges=1 --strategies fed-mads,logo --out all"
        )
        status, out, error = in_process(tmp_path, "compare", patients_csv, *options.split(), *more)
        assert status == 0, error
        return out

    assert "the best beta for fed-mads is" in compare("--seeds", 1, "--betas", "10")
    first = (tmp_path / "all/logo/seed-0/report.html").stat().st_mtime_ns
    assert "has the highest curve" in compare("--seeds", 2)
    assert (tmp_path / "all/logo/seed-0/report.html").stat().st_mtime_ns == first

    table = pd.read_csv(tmp_path / "all/comparison.csv", index_col="strategy")
    own = [pd.read_csv(tmp_path / f"all/logo/seed-{n}/metrics.csv")["accuracy"] for n in (0, 1)]
    assert set(table.index) == {"fed-mads", "logo", "random"}
    assert table.loc["logo", "mean"] == pytest.approx(np.mean(own), abs=1e-5)
    plot = ElementTree.parse(tmp_path / "all/curves.svg")
    assert len(plot.findall(".//{*}polyline")) == 5
    assert {"pooled", "each site alone"} <= {each.text for each in plot.findall(".//{*}text")}
    references = pd.read_csv(tmp_path / "all/random/seed-0/references.csv").groupby("contender")
    assert references["labels"].last().tolist() == [160] * 4
    assert references["accuracy"].last().between(0.7, 1).all()


def test_only_resume_extends_the_runs_of_a_comparison(patients_csv, tmp_path):
    def compare(*more):
        options = "--label outcome --set exchanges=1 --strategies random --seeds 1 --out all"
        return in_process(tmp_path, "compare", patients_csv, *options.split(), *more)

    metrics = tmp_path / "all/random/seed-0/metrics.csv"
    assert compare("--rounds", 2)[0] == 0
    before = pd.read_csv(metrics)
    status, _, error = compare("--rounds", 3)
    assert status == 2
    assert "its 'rounds' is 2, not 3. Add --resume" in error
    assert "its 'budget' is 10, not 3" in compare("--rounds", 3, "--budget", 3, "--resume")[2]

    assert compare("--rounds", 3, "--resume")[0] == 0
    after = pd.read_csv(metrics)
    assert list(after["round"]) == [1, 2, 3]
    assert list(after["seconds"][:2]) == pytest.approx(list(before["seconds"]))

    metrics.with_name("report.html").unlink()  # as if it had been stopped just before its end
    assert compare("--rounds", 3)[0] == 0
    assert metrics.with_name("report.html").exists()


def test_a_pooled_peer_asks_about_its_smallest_margins():
    inputs = np.random.default_rng(0).normal(size=(3_000, 5))
    rows = pooling.Pooled(inputs, (inputs.sum(1) > 0).astype(int), 2_000)
    model = pooling.peers(0, for_cells=False)["logistic regression"]
    chosen, at_random = (
        pooling.learning_curve(model, rows, 20, [40, 60, 80, 100], 0, by_margin=each).iloc[-1]
        for each in (True, False)
    )
    assert chosen["accuracy"] > at_random["accuracy"] + 0.01
    assert at_random["accuracy"] == model.score(inputs[2_000:], rows.labels[2_000:])


def test_the_references_of_a_study_of_text(tmp_path):
    rows = patients(400)
    rows["note"] = np.where(rows["outcome"] == "ill", "looks pale", "looks fine")
    rows.to_csv(file := tmp_path / "notes.csv", index=False)
    fedlantern.simulate(file, "outcome", out=tmp_path, text="note", rounds=1, sites=2)
    best, _ = with_best_peer(reference_curves(tmp_path), "accuracy")
    assert best.set_index("contender")["accuracy"].to_dict() == {
        "pooled": pytest.approx(1, abs=0.05),
        "each site alone": pytest.approx(1, abs=0.15),
    }
