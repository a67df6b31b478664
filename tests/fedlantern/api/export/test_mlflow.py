import json
import shutil

import numpy as np
import pandas as pd
import pytest

import fedlantern
from common.modalities import DINOV2, MINILM
from tests.fedlantern.api.export.environment import run_with_only
from tests.fedlantern.api.export.tables import QUICK, awkward_rows, trained
from tests.fedlantern.api.test_text import notes
from tests.support import ROOT, encoder_files, squares

SERVING = """
import os
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1", HF_HOME="empty")
import mlflow.pyfunc
from mlflow.pyfunc.scoring_server import invocations
result = []
for folder, rows in given:
    model = mlflow.pyfunc.load_model(folder)
    if isinstance(rows, str):
        schema = model.metadata.get_input_schema()
        result.append(invocations(rows, "application/json", model, schema).response)
    else:
        result.append(model.predict(rows))
"""


def assert_served_alike(folder, cases):
    """Each run's rows, as they are and through JSON, where only what it declares is installed."""
    given, expected, declared = [], [], set()
    for number, (run, rows) in enumerate(cases):
        out = run.export(folder / f"model-{number}", "mlflow")
        declared.add((out / "requirements.txt").read_text())
        assert not any(str(folder) in file.read_text() for file in out.glob("data/*/*.toml"))
        if isinstance(rows, pd.DataFrame):
            request = {
                "dataframe_split": json.loads(rows.to_json(orient="split", date_format="iso"))
            }
        else:
            request = {"inputs": rows.tolist()}
        given += [(str(out), rows), (str(out), json.dumps(request))]
        expected += [(run.predict(rows), run.prediction_table(rows))] * 2
        shutil.rmtree(run.folder)
    [requirements] = declared
    assert "fedlantern" not in requirements
    results = run_with_only(requirements.split(), folder, SERVING, given)
    for found, (labels, table) in zip(results, expected, strict=True):
        if isinstance(found, str):
            found = pd.DataFrame(json.loads(found)["predictions"])
        else:
            assert found.index.equals(labels.index)
        probabilities = table.filter(regex="^p_")
        assert found.columns.tolist() == ["prediction", *probabilities, "warning"]
        np.testing.assert_allclose(found[probabilities.columns], probabilities, atol=1e-5, rtol=0)
        assert found["prediction"].tolist() == labels.tolist()
        assert found["warning"].tolist() == table["warning"].tolist()


def test_tables_and_words_need_only_what_is_declared(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    rows, texts = awkward_rows(200), notes(200, {0: "fever", 1: "fine"})
    dated = rows[100:].assign(admitted=lambda r: pd.to_datetime(r["admitted"], errors="coerce"))
    cases = [
        (trained(tmp_path / "ensemble", threshold=0.2), rows),
        (trained(tmp_path / "perceptron", hidden=16), rows[::-1]),
        (trained(tmp_path / "own", model="own_model:build"), dated),
        (trained(tmp_path / "words", texts, text="note", encoder="none", initial=20), texts[:9]),
    ]
    assert_served_alike(tmp_path, cases)


def test_a_text_encoder_travels_with_the_model(tmp_path):
    encoder_files(MINILM.name)
    texts = notes(60, {"ill": "fever", "well": "fine"})
    run = trained(tmp_path / "run", texts, text="note", initial=10)
    assert_served_alike(tmp_path, [(run, texts[:9])])


@pytest.mark.parametrize("encoder", ["none", DINOV2.name])
def test_images(tmp_path, encoder):
    if encoder != "none":
        encoder_files(encoder)
    pixels, names = squares(40, 16)
    np.savez(tmp_path / "a.npz", x_train=pixels, y_train=names)
    settings = QUICK | {"initial": 10, "encoder": encoder}
    run = fedlantern.simulate(tmp_path / "a.npz", out=tmp_path / "run", **settings)
    assert_served_alike(tmp_path, [(run, pixels[:4])])
