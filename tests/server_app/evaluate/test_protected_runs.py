"""Evaluation at real sites: noise, the budget across runs, and evidence that survives."""

import numpy as np
import pandas as pd
import pytest

import fedlantern
from client_app.data.own_data import OwnData
from client_app.evaluate.site_metrics import last_review
from client_app.privacy.label_accountant import LabelCosts, convert_rho_to_epsilon
from client_app.privacy.policy import Policy
from client_app.site import Site
from common.errors import UserError
from common.protocol.replies import Refusal
from common.protocol.requests import Count
from fedlantern.api.evaluation import study_to_evaluate
from tests.support import patients, pin_each_other, run_sites, small_study, tampered

STUDY = small_study(sites=3, budget=0, rounds=2, explain=False, hidden=[8])


def create_sites(directory, names="abc", row_count=1_000, **policy):
    pin_each_other(*(directory / name for name in names))
    for seed, name in enumerate(names):
        patients(row_count, seed).to_csv(directory / f"{name}.csv", index=False)
    return [
        Site(name, OwnData(directory / f"{name}.csv"), directory / name, Policy(**policy))
        for name in names
    ]


def run_study(sites, study, output_directory, resume=False):
    run_sites([getattr(site, "handle", site) for site in sites], study, output_directory, resume)
    return fedlantern.load(output_directory)


def get_spent_epsilon(site):
    return convert_rho_to_epsilon(LabelCosts.load(site.store).largest, 1e-5)


def get_overall(run):
    return run.scores.query("scope == 'all'").set_index("score")


def test_every_round_has_estimates_and_a_run_spends_its_epsilon_once(tmp_path):
    sites = create_sites(tmp_path)
    run = run_study(sites, STUDY, tmp_path / "run")
    for name in ("accuracy", "auroc", "sensitivity"):
        low, value, high = (run.metrics[f"{name}{end}"] for end in ("_low", "", "_high"))
        assert ((low <= value) & (value <= high) & (high - low < 0.5)).all()
    assert run.metrics["test_sites"].tolist() == ["a; b; c"] * 2
    assert list(map(get_spent_epsilon, sites)) == pytest.approx([4] * 3)

    exact = [last_review(site.store, site.store.latest_run("join")).score for site in sites]
    correct_count = sum(metrics.accuracy * metrics.test_rows for metrics in exact)
    accuracy = get_overall(run).loc["accuracy"]
    assert accuracy["rows"] == sum(metrics.test_rows for metrics in exact)
    assert (
        0 < abs(accuracy["value"] * accuracy["rows"] - correct_count) < 30 or accuracy["value"] == 1
    )

    scores = run.scores
    assert run_study(sites, STUDY, tmp_path / "run", resume=True).scores.equals(scores)
    assert list(map(get_spent_epsilon, sites)) == pytest.approx([4] * 3)


def test_the_same_evaluation_again_is_free_even_when_the_budget_is_spent(tmp_path):
    sites = create_sites(tmp_path, max_evaluation_epsilon=6.5)  # two runs' worth
    run_study(sites, STUDY, tmp_path / "run")
    study = study_to_evaluate(tmp_path / "run", {"sites": 3}, None)
    first = run_study(sites, study, tmp_path / "first")
    spent = list(map(get_spent_epsilon, sites))
    assert min(spent) > 5.5
    assert run_study(sites, study, tmp_path / "second").scores.equals(first.scores)
    assert list(map(get_spent_epsilon, sites)) == spent


def test_a_spent_budget_is_announced_first_and_destroys_nothing(tmp_path):
    sites, study = (
        create_sites(tmp_path, max_evaluation_epsilon=4),
        STUDY.changed({"threshold": "sensitivity:0.9"}),
    )
    first = run_study(sites, study, tmp_path / "run")
    scores, threshold = first.scores, first.schema.threshold
    with pytest.raises(UserError, match="max-evaluation-epsilon"):
        run_study(sites, study, tmp_path / "other")
    longer = run_study(sites, study.changed({"rounds": 3}), tmp_path / "run", resume=True)
    assert "too little privacy budget left" in (tmp_path / "run/notices.txt").read_text()
    assert longer.schema.threshold == threshold
    assert fedlantern.load(tmp_path / "run/models/round-2").scores.equals(scores)
    assert max(map(get_spent_epsilon, sites)) <= 4 + 1e-6
    with pytest.raises(UserError, match="does not allow the setting 'evaluation-epsilon'"):
        run_study(sites, STUDY.changed({"evaluation_epsilon": 5}), tmp_path / "greedy")


def test_more_rounds_keep_the_earlier_evidence_and_get_their_own(tmp_path):
    sites = create_sites(tmp_path)
    study = STUDY.changed({"threshold": "sensitivity:0.95", "subgroups": ["ward"]})
    first, rows = run_study(sites, study, tmp_path / "run"), patients(2_000, seed=9)
    scores, probabilities = first.scores, first.predict_proba(rows)
    longer = run_study(sites, study.changed({"rounds": 3}), tmp_path / "run", resume=True)
    earlier = fedlantern.load(tmp_path / "run/models/round-2")
    assert earlier.scores.equals(scores)
    assert earlier.predict_proba(rows).equals(probabilities)
    assert set(longer.scores["name"]) == set(scores["name"])
    for run in earlier, longer:
        is_positive = rows["outcome"] == run.schema.positive
        assert run.schema.threshold is not None
        assert (run.predict(rows)[is_positive] == run.schema.positive).mean() > 0.8
        for name in ("confusion.csv", "thresholds.csv", "calibration.csv"):
            assert (run.folder / name).exists()


@pytest.mark.parametrize("lost_at", ["row counts", "outcome counts"])
def test_a_site_that_is_lost_at_the_end_is_named_and_counted_on_its_return(tmp_path, lost_at):
    sites, is_lost = create_sites(tmp_path), []

    def fail_from_the_final_evaluation(request, reply):
        statistics = request.sum.statistics if isinstance(request, Count) and request.sum else []
        is_lost.extend(
            s for s in statistics if (s.name, getattr(s, "snapshot", "")) == (lost_at, "final")
        )
        return Refusal(code="storage") if is_lost else None

    failing = tampered(sites[2].handle, fail_from_the_final_evaluation)
    partial = get_overall(run_study([*sites[:2], failing], STUDY, tmp_path / "run"))
    assert set(partial["test_sites"]) == {"a; b"}
    assert "The metrics leave out c" in (tmp_path / "run/notices.txt").read_text()
    run = run_study(sites, STUDY, tmp_path / "run", resume=True)
    assert set(get_overall(run)["test_sites"]) == {"a; b; c"}
    assert get_overall(run)["rows"]["accuracy"] > 1.3 * partial["rows"]["accuracy"]
    assert run.metrics["round"].tolist() == [1, 2]


def test_an_external_validation_has_no_row_of_a_site_that_trained(tmp_path):
    sites = create_sites(tmp_path, ["a", "b", "new"], row_count=400)
    trained = run_study(sites[:2], STUDY.changed({"sites": 2}), tmp_path / "run")
    model_file = tmp_path / "a/model/model.safetensors"
    modified_at = model_file.stat().st_mtime_ns
    study = study_to_evaluate(tmp_path / "run", {"sites": 3}, None)
    checked, rows = run_study(sites, study, tmp_path / "check"), patients(400, 2)
    accuracy = get_overall(checked).loc["accuracy"]
    assert accuracy[["rows", "test_sites"]].tolist() == [400, "new"]
    expected = (trained.predict(rows) == rows["outcome"]).mean()
    assert accuracy["value"] == pytest.approx(expected, abs=0.06)
    site_rows = [
        run.scores.query("scope == 'site' and score == 'accuracy'").set_index("name")["rows"]
        for run in (trained, checked)
    ]
    assert site_rows[1].to_dict() == site_rows[0].to_dict() | {"new": 400}
    assert model_file.stat().st_mtime_ns == modified_at
    assert "weight" not in (tmp_path / "new/sent.log").read_text()


def test_a_corrected_label_is_counted_in_the_next_evaluation(tmp_path):
    sites = create_sites(tmp_path, ["a", "b", "new"], row_count=400)
    run_study(sites[:2], STUDY.changed({"sites": 2}), tmp_path / "run")
    study = study_to_evaluate(tmp_path / "run", {"sites": 3}, None)
    before = get_overall(run_study(sites, study, tmp_path / "before"))["value"]["accuracy"]
    rows = pd.read_csv(tmp_path / "new.csv")
    rows["outcome"] = np.where(rows["outcome"] == "ill", "well", "ill")
    rows.to_csv(tmp_path / "new.csv", index=False)
    after = get_overall(run_study(sites, study, tmp_path / "after"))["value"]["accuracy"]
    assert after == pytest.approx(1 - before, abs=0.09)
