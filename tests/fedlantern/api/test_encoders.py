import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

import fedlantern
from common.learning.residual_probe import fit_residual_probe, get_probe_features
from common.modalities import DINOV2, MINILM, load_dataset
from common.modalities.embedding import embedder_for
from common.protocol.statistics.probe import ProbeSums, VectorProducts
from tests.fedlantern.api.test_text import notes
from tests.support import encoder_files, handlers_for, query, run_sites, small_study, squares

SIGNS = {"ill": "high fever and vomiting", "well": "happy and healthy"}


@pytest.fixture(autouse=True)
def _encoders():
    return encoder_files(MINILM.name), encoder_files(DINOV2.name)


def test_the_probe_from_masked_sums_over_skewed_sites_is_the_pooled_one_but_for_noise(
    tmp_path, monkeypatch
):
    for statistic in (ProbeSums, VectorProducts):
        monkeypatch.setattr(statistic, "NOISE_MULTIPLIER", 0)
    rows = notes(200, SIGNS)
    study = small_study(text="note", sites=3, split="dirichlet:0.1", initial="100%", budget=0)
    study = study.changed({"rounds": 1, "secure_aggregation": True})
    run_sites(handlers_for(study, tmp_path, rows), study, tmp_path)
    run = fedlantern.load(tmp_path)
    trained = load_dataset(rows.drop(pd.read_csv(tmp_path / "held-out.csv")["row"]), run.study)
    embedder, encoder = embedder_for(run.study, run.schema, torch.device("cpu")), run.schema.encoder
    features = get_probe_features(encoder.standardised(embedder.vectors(trained, run.schema)))
    residuals = pd.get_dummies(trained.labels).to_numpy(float) - 0.5
    covariance = features[:, :-1].T @ features[:, :-1] / len(features)
    names = np.array(encoder.class_vectors)
    expected = fit_residual_probe(residuals.T @ features, 0, len(features), covariance, names)
    found = load_file(tmp_path / "model.safetensors")["head.weight"]
    np.testing.assert_allclose(found, expected.weights, atol=1e-4)
    assert "masked part of (" in next(
        line for line in (tmp_path / "sites/1/sent.log").open() if "probe sums" in line
    )


def test_typical_rows_come_first_and_words_that_no_site_had_are_known(tmp_path):
    rows, settings = notes(200, SIGNS), {"initial": 0, "budget": 5, "sites": 2, "rounds": 3}
    run = fedlantern.simulate(rows, "outcome", text="note", out=tmp_path, **settings)
    reasons = query(tmp_path / "sites/1/store.sqlite", "SELECT DISTINCT round, reason FROM queries")
    assert sorted(reasons) == [(1, "typical"), (2, "typical"), (3, "doubt")]
    new = pd.DataFrame({"note": ["nausea, chills", "cheerful, fit"]})
    assert run.predict(new).tolist() == ["ill", "well"]
    ill = run.explain(rows.query("outcome == 'ill'")).sparse.to_dense().mean()
    assert ill.idxmax() in {"high", "fever", "vomiting"}


def test_a_heat_map_lies_on_what_tells_the_classes_apart(tmp_path):
    """A ring or a cross, anywhere: a few labels of that teach nothing to a network from scratch."""
    random, places = np.random.default_rng(0), []
    down, across = np.mgrid[-10:10, -10:10] + 0.5
    signs = {
        "ring": abs(np.hypot(down, across) - 7) < 2,
        "cross": (abs(down) < 2) | (abs(across) < 2),
    }
    for number in range(80):
        name, pixels = list(signs)[number % 2], random.integers(0, 30, (48, 96), dtype=np.uint8)
        top, left = random.integers(28), random.choice([4, 72])
        pixels[top : top + 20, left : left + 20][signs[name]] = 255
        (tmp_path / "images" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / f"images/{name}/{number}.png")
        places.append((f"{name}/{number}.png", left < 40))
    run = fedlantern.simulate(
        tmp_path / "images", out=tmp_path / "run", sites=2, rounds=1, budget=2
    )
    assert run.metrics["accuracy"].iloc[-1] == 1
    heat, is_left = run.explain(tmp_path / "images"), pd.Series(dict(places))
    is_positive = heat.index.str.startswith(run.classes[run.schema.positive_class])
    heat = heat.mul(np.where(is_positive, 1, -1), axis=0)
    hottest_is_left = heat.idxmax(axis=1).str.extract(r"c(\d+)")[0].astype(int) < 8
    assert (hottest_is_left == is_left[heat.index]).mean() > 0.9


@pytest.mark.parametrize(("encoder", "side"), [(None, 12), (None, 36), ("none", 12)])
def test_a_manifests_columns_are_modelled_beside_its_images(tmp_path, encoder, side):
    ages = np.random.default_rng(0).normal(60, 10, 120).round()
    files = [str(tmp_path / f"{number}.png") for number in range(len(ages))]
    for file, pixels in zip(files, squares(len(ages), side)[0], strict=True):
        Image.fromarray(pixels).save(file)
    rows = pd.DataFrame({"scan": files, "age": ages, "y": np.where(ages > 60, "old", "young")})
    run = fedlantern.simulate(rows, "y", out=tmp_path / "run", sites=2, rounds=4, encoder=encoder)
    assert (run.predict(rows) == rows["y"]).mean() > 0.85
    assert run.explain(rows).abs().mean().idxmax() == "age"
    with pytest.raises(fedlantern.UserError, match="takes a manifest"):
        run.predict(tmp_path / "0.png")


def test_an_encoder_of_the_wrong_kind_is_named(tmp_path, caplog):
    with pytest.raises(fedlantern.UserError, match="cannot fetch or load the encoder"):
        fedlantern.simulate(
            notes(90, SIGNS), "outcome", text="note", encoder=DINOV2.name, out=tmp_path
        )
    assert "does not read text" in caplog.text
