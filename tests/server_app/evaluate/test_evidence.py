"""scores.csv, against scikit-learn and a bootstrap of held-out.csv."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import fedlantern
from tests.support import in_process, patients

QUICK = {"rounds": 2, "initial": 60, "explain": False, "test_share": 0.4}


def noisy(rows, seed=0):
    """The rarer class sorts first, and the model can learn nothing of women."""
    table, random = patients(rows, seed), np.random.default_rng(seed + 1)
    table["sex"] = random.choice(["f", "m"], rows, p=[0.3, 0.7])
    risk = (table["sex"] == "m") * (table["age"] - 55) / 5 - 1.2
    return table.assign(outcome=np.where(random.random(rows) < expit(risk), "ill", "well"))


def expected(held_out, threshold=0.5):
    ill, chance = (held_out["label"] == "ill").to_numpy(), held_out["p_ill"].to_numpy()
    flagged = chance >= threshold
    recalls = flagged[ill].mean(), 1 - flagged[~ill].mean()
    return {
        "accuracy": (flagged == ill).mean(),
        "commonest_class_accuracy": max(ill.mean(), 1 - ill.mean()),
        "balanced_accuracy": np.mean(recalls),
        "sensitivity": recalls[0],
        "specificity": recalls[1],
        "positive_predictive_value": ill[flagged].mean(),
        "negative_predictive_value": 1 - ill[~flagged].mean(),
        "auroc": metrics.roc_auc_score(ill, chance),
        "average_precision": metrics.average_precision_score(ill, chance),
        "calibration_slope": LogisticRegression(alpha=0)
        .fit(logit(chance)[:, None], ill)
        .coef_.item(),
    }


def scores(run, scope, name=""):
    return run.scores.query("scope == @scope and name == @name").set_index("score")


def held_out_of(run):
    return pd.read_csv(run.folder / "held-out.csv")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    rows, out = noisy(3_000), tmp_path_factory.mktemp("run")
    settings = {"subgroups": ["sex", "age"], "ignore": ["sex"]}
    return rows, fedlantern.simulate(rows, "outcome", out=out, threshold=0.4, **settings, **QUICK)


def test_scores_and_intervals_are_those_of_the_held_out_rows(study):
    _, run = study
    found, held_out = scores(run, "all"), held_out_of(run)
    draws = [
        expected(held_out.sample(frac=1, replace=True, random_state=n), 0.4) for n in range(200)
    ]
    bounds = pd.DataFrame(draws).quantile([0.025, 0.975])
    assert run.schema.positive == "ill"
    for name, value in expected(held_out, 0.4).items():
        line, width = found.loc[name], np.ptp(bounds[name])
        assert line["value"] == pytest.approx(value, abs=0.02 if "slope" in name else 0.004), name
        assert line[["low", "high"]].tolist() == pytest.approx(bounds[name], abs=0.2 * width), name
    assert run.metrics["sensitivity"].iloc[-1] == found["value"]["sensitivity"]


def test_subgroups_show_a_gap_though_the_model_never_saw_their_column(study):
    rows, run = study
    held_out = held_out_of(run).join(rows, on="row")
    assert "sex" not in run.schema.column_names
    members = {"sex = f": "sex == 'f'", "sex = m": "sex == 'm'"}
    for name, low, high in (
        run.scores["name"].str.extract(r"(age = (\d+0) to (\d+0))").dropna().to_numpy()
    ):
        members[name] = f"{low} <= age < {high}"
    assert len(members) > 2
    for name, condition in members.items():
        found, wanted = scores(run, "subgroup", name), expected(held_out.query(condition), 0.4)
        assert found["rows"]["accuracy"] == len(held_out.query(condition))
        assert found["value"].to_dict() == pytest.approx(
            {key: wanted[key] for key in found.index}, abs=0.003
        )
    women, men = (scores(run, "subgroup", f"sex = {each}").loc["auroc"] for each in "fm")
    assert women["high"] < men["low"]


def test_the_confusion_matrix_and_the_curves(study):
    _, run = study
    held_out = held_out_of(run)
    predicted = np.where(held_out["p_ill"] >= 0.4, "ill", "well")
    confusion = pd.read_csv(run.folder / "confusion.csv")["rows"].to_numpy().reshape(2, 2)
    assert np.array_equal(confusion, metrics.confusion_matrix(held_out["label"], predicted))
    ill, points = held_out["label"] == "ill", pd.read_csv(run.folder / "thresholds.csv")
    for point in points[1:-1:7].itertuples():
        flagged, odds = (
            held_out["p_ill"] >= point.threshold,
            point.threshold / (1 - point.threshold),
        )
        assert point.sensitivity == pytest.approx(flagged[ill].mean(), abs=0.005)
        benefit = (flagged & ill).mean() - odds * (flagged & ~ill).mean()
        assert point.net_benefit == pytest.approx(benefit, abs=0.01)


@pytest.mark.parametrize("masked", [False, True])
def test_an_aim_is_met_on_other_rows_than_are_scored_and_predict_applies_it(tmp_path, masked):
    rows, settings = noisy(4_000), {"threshold": "sensitivity:0.9", "secure_aggregation": masked}
    run = fedlantern.simulate(rows, "outcome", out=tmp_path, **settings, **QUICK)
    held_out, threshold = held_out_of(run), run.schema.threshold
    assert 700 < len(held_out) == scores(run, "all")["rows"]["accuracy"] < 900
    found = scores(run, "all")["value"]["sensitivity"]
    exact = expected(held_out, threshold)["sensitivity"]
    assert found == pytest.approx(exact, abs=0.04 if masked else 1e-5)
    assert exact == pytest.approx(0.9, abs=0.06)
    for model in run, fedlantern.load(tmp_path / "sites/1/model"):
        assert (model.predict(rows) == "ill").equals(model.predict_proba(rows)["ill"] >= threshold)
    again = fedlantern.simulate(rows, "outcome", out=tmp_path, resume=True, **settings, **QUICK)
    assert again.schema.threshold == threshold
    assert again.scores.equals(run.scores)


def test_three_classes_have_their_confusions_and_intervals(tmp_path):
    rows = noisy(2_000)
    rows["outcome"] = rows["outcome"].mask(rows["exercise"] + rows["shoe size"] % 2 > 4.3, "fit")
    run = fedlantern.simulate(rows, "outcome", out=tmp_path, subgroups="sex", **QUICK)
    held_out = held_out_of(run)
    chances, labels = held_out.filter(like="p_").to_numpy(), held_out["label"].to_numpy(str)
    confusion = pd.read_csv(tmp_path / "confusion.csv")["rows"].to_numpy().reshape(3, 3)
    assert np.array_equal(
        confusion, metrics.confusion_matrix(labels, np.take(run.classes, chances.argmax(1)))
    )
    assert scores(run, "class", "fit")["value"]["sensitivity"] == pytest.approx(
        confusion[0, 0] / confusion[0].sum(), abs=1e-5
    )
    draws = np.random.default_rng(0).integers(len(labels), size=(200, len(labels)))
    found = [
        metrics.roc_auc_score(labels[each], chances[each], multi_class="ovr") for each in draws
    ]
    bounds = np.quantile(found, [0.025, 0.975])
    assert scores(run, "all").loc["auroc", ["low", "high"]].tolist() == pytest.approx(
        bounds, abs=0.25 * np.ptp(bounds)
    )
    with pytest.raises(fedlantern.UserError, match="for two classes"):
        fedlantern.simulate(rows, "outcome", out=tmp_path / "other", threshold=0.3)


def test_a_site_that_saw_only_some_patients_does_worse_alone(tmp_path):
    sites = [patients(400, seed) for seed in range(4)]
    run = fedlantern.simulate(
        sites, "outcome", out=tmp_path, initial=6, budget=0, rounds=5, explain=False
    )
    accuracy = run.scores.query("score == 'accuracy'").groupby("scope")["value"]
    assert accuracy.size()[["site", "alone"]].tolist() == [4, 4]
    assert 0.55 < accuracy.mean()["alone"] < accuracy.mean()["site"] - 0.03


def test_noisy_intervals_hold_the_exact_metrics_of_each_group(study, tmp_path):
    rows, exact = study
    settings = {"subgroups": ["sex", "age"], "ignore": ["sex"], "secure_aggregation": True}
    run = fedlantern.simulate(rows, "outcome", out=tmp_path, threshold=0.4, **settings, **QUICK)
    both = exact.scores.merge(run.scores, on=["scope", "name", "score"], suffixes=["_exact", ""])
    assert len(both) == len(exact.scores)
    assert both["value_exact"].between(both["low"], both["high"]).mean() > 0.95
    assert (both["value_exact"] != both["value"]).mean() > 0.95
    women, men = (scores(run, "subgroup", f"sex = {each}").loc["auroc"] for each in "fm")
    assert women["high"] < men["low"]


def test_evaluate_scores_every_labelled_row_as_predict_does(study, tmp_path):
    _, run = study
    new = noisy(300, seed=5)
    new.assign(outcome=new["outcome"].mask(new.index < 10)).to_csv(
        tmp_path / "new.csv", index=False
    )
    status, out, error = in_process(tmp_path, "evaluate", run.folder, "new.csv", "--out", "check")
    assert (status, "290" in out) == (0, True), error
    found = fedlantern.load(tmp_path / "check")
    truth = pd.DataFrame({"label": new["outcome"], "p_ill": run.predict_proba(new)["ill"]})[10:]
    wanted = expected(truth, 0.4)
    assert scores(found, "all")["value"][list(wanted)].to_dict() == pytest.approx(wanted, abs=0.01)
    assert held_out_of(found)["row"].tolist() == list(range(10, 300))
    assert (
        scores(found, "subgroup", "sex = f")["rows"]["accuracy"] == (new["sex"][10:] == "f").sum()
    )
    for changes, message in [
        ({"data": new.assign(outcome="other")}, "not one of the study's classes"),
        ({"data": new.drop(columns="exercise")}, "exercise"),
        ({"data": new, "threshold": "sensitivity:0.9"}, "cannot be chosen"),
    ]:
        with pytest.raises(fedlantern.UserError, match=message):
            fedlantern.evaluate(run.folder, out=tmp_path / "refused", **changes)


@pytest.mark.parametrize("edges", [[70], [45, 70]])
def test_a_ranking_without_a_mistake_still_has_an_interval(tmp_path, edges):
    ages = np.resize([20.0, 55, 55, 20, 90], 200) + np.random.default_rng(0).random(200)
    rows = pd.DataFrame({"age": ages, "y": np.searchsorted(edges, ages)})
    run = fedlantern.simulate(rows, "y", sites=2, rounds=3, initial="100%", out=tmp_path)
    own = run.scores.query("scope == 'all'").set_index("score").loc["average_precision"]
    rarest = pd.read_csv(tmp_path / "held-out.csv")["label"].value_counts().min()
    assert own["value"] == 1
    assert own["low"] == pytest.approx(rarest / (rarest + 1.96**2), abs=1e-3)
