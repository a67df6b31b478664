"""A table's explanation, against relationships that are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.inspection import permutation_importance
from torch import nn

import fedlantern
from client_app.explain.additive import fit_additive
from common.learning.classifier import Classifier
from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.modalities.table.levels import Levels
from common.protocol import wire
from common.protocol.curves import as_curves, as_effects
from fedlantern.report.contents import read_contents
from fedlantern.report.summary import summary

LABELLED = {"initial": "100%", "budget": 0, "rounds": 5}


def ward(rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "potassium": random.normal(4.3, 0.7, rows).round(2),
            "age": random.normal(60, 12, rows).round(),
            "drug_a": random.integers(2, size=rows),
            "drug_b": random.integers(2, size=rows),
            "unit": random.choice(["north", "south", "east"], rows),
            "noise": random.normal(size=rows).round(2),
        }
    )


def with_deaths(rows, logits, seed=0):
    died = np.random.default_rng(seed + 99).random(len(rows)) < expit(logits)
    return rows.assign(death=np.where(died, "died", "lived"))


@pytest.fixture(scope="module")
def u_shape(tmp_path_factory):
    rows = ward(3_000)
    logits = 3 * (rows["potassium"] - 4.3) ** 2 + (rows["age"] - 60) / 12 - 2.5
    rows = with_deaths(rows, logits + 0.8 * (rows["unit"] == "east") + 0.3 * rows["drug_a"])
    return rows, fedlantern.simulate(rows, "death", out=tmp_path_factory.mktemp("u"), **LABELLED)


def test_a_u_shape_comes_first_with_risk_at_both_ends(u_shape):
    _, run = u_shape
    prior = run.prior.query("`class` == 'died'").set_index("feature")
    assert prior.index[:2].tolist() == ["potassium", "age"]
    assert np.isnan(prior["direction"]["potassium"])
    assert prior["direction"]["age"] == 1
    assert set(run.effects["class"]) == {"died"}
    curve = run.effects.query("feature == 'potassium'").astype({"value": float})
    at = np.interp([3.3, 4.3, 5.3], curve["value"], curve["effect"])
    assert at[[0, 2]] - at[1] == pytest.approx([3, 3], abs=1)
    units = run.effects.query("feature == 'unit'").set_index("value")["effect"]
    assert units["east"] - units["north"] == pytest.approx(0.8, abs=0.4)
    assert "The effect of potassium" in (run.folder / "report.html").read_text()


def test_the_prior_ranks_columns_as_permutation_importance_does(u_shape):
    rows, run = u_shape
    rows = rows.drop(columns="death")[:500]
    chances = run.predict_proba(rows)["died"].to_numpy()

    def closeness(_, changed, __):
        return -np.abs(run.predict_proba(changed)["died"].to_numpy() - chances).mean()

    estimator = type("Fitted", (), {"fit": lambda *_: None})()
    found = permutation_importance(estimator, rows, chances, scoring=closeness, random_state=0)
    prior = run.prior.groupby("feature")["weight"].mean().reindex(rows.columns, fill_value=0)
    assert spearmanr(prior, found.importances_mean).statistic > 0.9
    np.testing.assert_allclose(
        prior, found.importances_mean / found.importances_mean.sum(), atol=0.05
    )


def test_every_rows_signs_are_towards_the_rarer_class_beside_its_values(u_shape):
    rows, run = u_shape
    new = rows[:2].assign(potassium=[6.8, 4.3], age=[60, 25])
    lines = run.prediction_table(new, explain=True)
    assert lines["prediction"].tolist() == ["died", "lived"]
    assert lines["towards"].tolist() == ["died", "died"]
    assert lines["explanation"][0].startswith("potassium 6.8 (+")
    assert lines["explanation"][1].startswith("age 25 (-")


def test_two_drugs_that_only_act_together_are_named_as_a_pair(tmp_path):
    rows = ward(2_000)
    rows = with_deaths(rows, 5 * (rows["drug_a"] != rows["drug_b"]) - 3 + (rows["age"] - 60) / 24)
    run = fedlantern.simulate(rows, "death", out=tmp_path, positive="lived", **LABELLED)
    assert set(run.prior["feature"][:2]) == {"drug_a", "drug_b"}
    pair = run.effects.query("feature == 'drug_a × drug_b' and `class` == 'lived'")
    assert np.sign(pair.set_index("value")["effect"]).to_dict() == {
        "0 × 0": 1,
        "0 × 1": -1,
        "1 × 0": -1,
        "1 × 1": 1,
    }
    assert "drug_a and drug_b as a pair" in " ".join(summary(read_contents(tmp_path)))


@pytest.mark.parametrize(("odd_slope", "named"), [(2, {}), (-2, {"site-4": "potassium"})])
def test_a_site_with_another_relationship_is_named_but_not_one_with_other_patients(
    tmp_path, odd_slope, named
):
    sites = []
    for number, slope in enumerate([2, 2, 2, odd_slope]):
        rows = ward(600, number).assign(age=lambda rows, n=number: rows["age"] + 8 * n)
        logits = slope * (rows["potassium"] - 4.3) / 0.7 + (rows["age"] - 70) / 6
        sites.append(with_deaths(rows, logits, number))
    fedlantern.simulate(sites, "death", out=tmp_path, rounds=8)
    last = pd.read_csv(tmp_path / "sites.csv").query("round == 8").set_index("site")
    assert last["differs_on"].dropna().to_dict() == named
    assert last["edi"].max() < 0.01
    assert (
        "At site-4, the labels follow potassium in" in (tmp_path / "report.html").read_text()
    ) == bool(named)


def test_a_site_with_constant_columns_and_one_class_is_neither_lost_nor_named(tmp_path):
    sites = [ward(2_500, number) for number in range(4)]
    sites = [with_deaths(rows, 3 * (rows["potassium"] - 4.3), 0) for rows in sites]
    sites[3] = sites[3].assign(potassium=2.5, age=40, death=sites[3]["death"].mode()[0])
    fedlantern.simulate(sites, "death", out=tmp_path, rounds=2, initial="100%", budget=0)
    last = pd.read_csv(tmp_path / "sites.csv").query("round == 2")
    assert last["local_edi"].count() == 4
    assert last["differs_on"].isna().all()


def test_an_explanation_that_does_not_follow_the_model_is_not_headlined(u_shape, tmp_path):
    folder = u_shape[1].folder.copy(tmp_path / "run")
    pd.read_csv(folder / "metrics.csv").assign(agreement=0.64).to_csv(folder / "metrics.csv")
    lead = " ".join(summary(read_contents(folder)))
    assert "only 64%" in lead
    assert "relies most" not in lead


def test_a_linear_models_effects_are_its_weights_and_survive_the_artifact():
    flag = NumberColumn(kind="number", name="f", mean=0.5, scale=0.5, marks_missing=False)
    kind = CategoryColumn(name="k", categories=["a", "b"], marks_missing=False)
    schema = Schema(label="y", classes=["0", "1"], columns=[flag, kind], centres=[0, 0.75, 0.25])
    model = Classifier(nn.Identity(), nn.Linear(3, 2, bias=False), torch.device("cpu"))
    model.flat[:] = torch.tensor([0, 0, 0, 1 / np.arcsinh(1), 0, 4])
    levels = Levels(schema)
    effects = fit_additive(model, None, 2_000, schema, levels, np.random.default_rng(0)).effects
    curves = as_curves(effects, levels)
    for each in effects, as_effects(curves, 2, levels):
        np.testing.assert_allclose(2 * each.main[1, :4], [-1, 1, -1, 3], atol=0.03)
    with pytest.raises(wire.MalformedError, match="pair of columns"):
        as_effects(curves.model_copy(update={"pairs": [(0, 2)]}), 2, levels)
