import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import IntegratedGradients
from torch import nn

import fedlantern
from client_app.explain.attribution import contributions
from client_app.explain.faithfulness import Perturbation
from common.learning.classifier import Classifier
from common.modalities.encoded import Encoded
from common.modalities.schema import ImageShape, NumberColumn, Schema, Vocabulary
from common.models import build_model
from common.study import Study
from tests.support import patients

CPU, CLASSES = torch.device("cpu"), ["no", "yes"]


def numbers(count):
    columns = [
        NumberColumn(kind="number", name=f"x{n}", mean=0, scale=1, marks_missing=False)
        for n in range(count)
    ]
    return Schema(label="y", classes=CLASSES, columns=columns, centres=[0.0] * count)


@pytest.mark.parametrize(
    ("schema", "start", "steps"),
    [
        (numbers(20).model_copy(update={"centres": [0.3] * 20}), 0.3, 32),
        (Schema(label="y", classes=CLASSES, image=ImageShape(channels=1, side=16)), 0.0, 16),
    ],
)
def test_a_rows_contributions_are_captums_integrated_gradients(schema, start, steps):
    model = build_model(Study(), schema)
    rows = torch.randn(9, *schema.model_shape, generator=torch.Generator())
    ours = contributions(model, Encoded(rows, None), torch.arange(9), schema, None).toarray()
    reference = IntegratedGradients(lambda x: model(x) - model(x).flip(1)).attribute(
        rows, start, model(rows).argmax(1), n_steps=steps, method="riemann_middle"
    )
    np.testing.assert_allclose(ours, reference.detach().flatten(1), atol=1e-5)


WORDS = Vocabulary(columns=["t"], words=[f"w{n}" for n in range(50)], idf=[1.0] * 50)
CASES = {  # a row with 20 features, or with 20 equal parts of its features
    "table": (numbers(20), torch.ones(1, 20)),
    "text": (
        Schema(label="y", classes=CLASSES, vocabulary=WORDS),
        (torch.arange(50) < 20).float()[None].to_sparse_csr(),
    ),
    "image": (
        Schema(label="y", classes=CLASSES, image=ImageShape(channels=1, side=10)),
        torch.ones(1, 1, 10, 10),
    ),
}


class Flat(nn.Module):
    def forward(self, rows):
        return rows.to_dense().flatten(1)


@pytest.mark.parametrize("kind", CASES)
def test_deletion_and_insertion_by_hand(kind):
    """The model is sure while it has its first feature, and otherwise tosses a coin."""
    schema, row = CASES[kind]
    head = nn.Linear(row.shape[1:].numel(), 2, bias=False)
    nn.init.zeros_(head.weight).data[1, 0] = 100
    trial = Perturbation(
        Classifier(Flat(), head, CPU), Encoded(row, None), torch.tensor([0]), schema
    )
    right = trial.contributions(head.weight.detach())
    at_once, at_last = 0.5 + 0.5 / 40, 1 - 0.5 / 40
    assert trial.areas(right) == pytest.approx((at_once, at_last))
    assert trial.areas(-right) == pytest.approx((at_last, at_once))


@pytest.fixture(scope="module")
def one_site_differs(tmp_path_factory):
    """At the last site everyone is about one age, so there the model's verdict rests on others."""
    sites = [patients(400, seed) for seed in range(5)]
    sites[4] = patients(30_000).query("54.5 < age < 55.5")[:400]
    out = tmp_path_factory.mktemp("differs")
    return fedlantern.simulate(sites, "outcome", out=out, initial="100%", budget=0, rounds=8)


def test_alignment_lowers_drift_and_keeps_the_explanation_faithful(one_site_differs):
    last = one_site_differs.metrics.iloc[-1]
    assert last["edi"] < last["unaligned_edi"] / 2.5
    assert last["agreement"] > max(0.9, last["unaligned_agreement"] - 0.02)
    assert last["deletion_auc"] < last["random_deletion_auc"]
    assert last["insertion_auc"] > last["random_insertion_auc"]


def test_the_report_names_the_site_that_differs_and_the_feature(one_site_differs, page):
    page.goto((one_site_differs.folder / "report.html").as_uri())
    first = page.locator(".differences tbody").nth(1)
    assert first.locator("th span").first.inner_text() == "site-5"
    assert "age" in first.inner_text()
    assert page.locator(".basis").all_inner_texts() == ["From 5 sites"]


def test_a_linear_model_learns_and_leaves_out_what_says_nothing(tmp_path):
    whole = {"initial": "100%", "budget": 0, "rounds": 5}
    run = fedlantern.simulate(patients(800), "outcome", out=tmp_path, network="linear", **whole)
    assert run.metrics["accuracy"].iloc[-1] > 0.94
    sizes = run.explain(patients(50, seed=1)).abs().mean()
    assert sizes["shoe size"] < sizes["age"] / 10
    assert pd.read_csv(tmp_path / "metrics.csv")["agreement"].iloc[-1] > 0.97


def test_an_ensembles_contributions_are_captums_at_many_more_steps(tmp_path):
    rows = patients(600)
    run = fedlantern.simulate(rows, "outcome", out=tmp_path, rounds=3, explain=False)
    model, inputs = run._model, run._read(rows[:50]).encoded.inputs
    start = torch.tensor(run.schema.centres).expand_as(inputs)
    reference = IntegratedGradients(lambda x: model(x) - model(x).flip(1)).attribute(
        inputs, start, run.schema.positive_class, n_steps=1_000, method="riemann_middle"
    )
    by_column = pd.DataFrame(reference.detach().T).groupby(run.schema.features.of_input).sum().T
    errors = np.abs(run.explain(rows[:50]).to_numpy() - by_column).sum(axis=1)
    assert (errors < 0.02 * by_column.abs().sum(axis=1)).all()


@torch.no_grad()
def test_a_caller_may_have_turned_gradients_off(tmp_path):
    run = fedlantern.simulate(rows := patients(200), "outcome", out=tmp_path, rounds=1)
    assert run.explain(rows).abs().mean().idxmax() == "age"
