import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import fedlantern
from tests.fedlantern.api.export.environment import run_with_only
from tests.fedlantern.api.export.tables import admissions, awkward_rows, trained
from tests.fedlantern.api.test_text import notes
from tests.support import ROOT, in_process, patients, write_squares

SERVING = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 4
result = onnxruntime.InferenceSession(given["file"], options).run(None, given["feed"])
"""


def feed(session, rows):
    """As docs/export.md describes the inputs."""
    return {
        each.name: rows[[each.name]].to_numpy(float)
        if each.type == "tensor(double)"
        else rows[[each.name]].astype("str").fillna("").to_numpy()
        for each in session.get_inputs()
    }


def assert_agrees(run, rows, labels, probabilities):
    np.testing.assert_allclose(probabilities, run.predict_proba(rows), atol=1e-5, rtol=0)
    assert labels.tolist() == run.predict(rows).tolist()


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    run = trained(folder / "run", threshold=0.2, classes=["well", "ill"], positive="ill")
    status, out, _ = in_process(folder, "export", "run", "--format", "onnx", "--out", "a/m.onnx")
    assert (status, out) == (0, "a/m.onnx\n")
    return run, onnxruntime.InferenceSession(file := folder / "a/m.onnx"), file


def test_the_ensemble_predicts_the_same_with_only_onnxruntime(ensemble, tmp_path):
    (run, session, file), rows = ensemble, awkward_rows(50_000)
    assert run.schema.table_network == "ensemble"
    assert [each.name for each in session.get_inputs()] == sorted(rows)
    given = {"file": str(file), "feed": feed(session, rows)}
    labels, probabilities = run_with_only(["onnxruntime"], tmp_path, SERVING, given)
    assert_agrees(run, rows, labels, probabilities)
    assert (labels == "ill").sum() == (probabilities[:, 0] >= 0.2).sum()
    assert (labels == "ill").sum() > (probabilities[:, 0] >= 0.5).sum()
    assert_agrees(run, rows[:1], *session.run(None, feed(session, rows[:1])))


def test_the_file_describes_its_outputs_and_not_this_machine(ensemble):
    _, session, file = ensemble
    about = session.get_modelmeta().custom_metadata_map
    assert {key: json.loads(value) for key, value in about.items()} == {
        "classes": ["ill", "well"],
        "positive": "ill",
        "threshold": 0.2,
    }
    assert [each.name for each in session.get_outputs()] == ["label_", "probabilities"]
    assert str(ROOT).encode() not in file.read_bytes()
    assert b"ScatterND" not in file.read_bytes()  # whose threads race


@pytest.mark.parametrize(
    ("column", "cell"),
    [("admitted", "03/04/2024"), ("admitted", "2023-02-29"), ("smoker", "often"), ("age", np.inf)],
)
def test_a_cell_that_cannot_be_read_fails_by_its_columns_name(ensemble, column, cell):
    _, session, _ = ensemble
    with pytest.raises(Exception, match=f"'{column}' is "):
        session.run(None, feed(session, admissions(3).assign(**{column: cell})))


@pytest.mark.parametrize(
    "settings",
    [{"hidden": [16, 8]}, {"network": "concepts"}, {"model": "own_model:build"}],
    ids=["perceptron", "concepts", "own"],
)
def test_other_networks_predict_the_same(tmp_path, settings, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    run, rows = trained(tmp_path, **settings), awkward_rows(300)
    session = onnxruntime.InferenceSession(run.export(tmp_path / "m.onnx", "onnx"))
    assert_agrees(run, rows, *session.run(None, feed(session, rows)))


def test_only_flags_and_categories_with_three_numbered_classes(tmp_path):
    rows = patients(500)
    outcome = pd.cut(rows["age"], [-99, 48, 62, 999], labels=[10, 2, 5]).astype(int)
    rows = rows[["ward"]].assign(old=rows["age"] > 60, outcome=outcome)
    run = trained(tmp_path, rows)
    session = onnxruntime.InferenceSession(run.export(tmp_path / "m.onnx", "onnx"))
    assert_agrees(run, rows, *session.run(None, feed(session, rows)))


def test_text_and_images_are_refused_by_name(tmp_path):
    scratch = {"encoder": "none", "rounds": 1, "sites": 2, "explain": False}
    rows = notes(100, {"ill": "fever", "well": "fine"})
    fedlantern.simulate(rows, "outcome", text="note", out=tmp_path / "words", **scratch)
    write_squares(tmp_path / "images", 60)
    fedlantern.simulate(tmp_path / "images", out=tmp_path / "pixels", **scratch)
    for run, named in ("words", "text in 'note'"), ("pixels", "images"):
        status, _, error = in_process(tmp_path, "export", run, "--format=onnx", "--out=m.onnx")
        assert (status, named in error, (tmp_path / "m.onnx").exists()) == (2, True, False)


def test_nothing_is_replaced(ensemble):
    run, _, file = ensemble
    with pytest.raises(fedlantern.UserError, match="exists"):
        run.export(file, "onnx")
    with pytest.raises(fedlantern.UserError, match="not 'pmml'"):
        run.export(file, "pmml")
