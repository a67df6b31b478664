import base64
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest

import fedlantern
from common.protocol import wire
from common.protocol.requests import Open
from common.study.files import read_study
from fedlantern import tracking
from tests.cluster import Cluster, until
from tests.support import patients, small_study

QUICK = {"sites": 2, "rounds": 3, "explain": False}


def only_run(folder):
    import mlflow

    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    client = mlflow.MlflowClient(folder.as_uri())
    [run] = client.search_runs([client.get_experiment_by_name("fedlantern").experiment_id])
    return client, run


def assert_logged(folder, out):
    (client, run), lines = only_run(folder), pd.read_csv(out / "metrics.csv", index_col="round")
    for name in ["labels", "accuracy"]:
        history = client.get_metric_history(run.info.run_id, name)
        assert [(each.step, each.value) for each in history] == list(lines[name].dropna().items())
    assert (run.info.status, run.data.params["rounds"]) == ("FINISHED", str(len(lines)))
    assert "tracking" not in run.data.params
    files = {file.name: file for file in Path.from_uri(run.info.artifact_uri).iterdir()}
    assert files["report.html"].read_bytes() == (out / "report.html").read_bytes()
    assert "held-out.csv" not in files


def files_that_hold(text, folder):
    return [f for f in folder.rglob("*") if f.is_file() and text.encode() in f.read_bytes()]


def test_a_simulation_logs_its_rounds_settings_and_report(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "POLL_SECONDS", 0.05)
    (tmp_path / "study.toml").write_text('tracking = "my runs"')
    study, out = tmp_path / "study.toml", tmp_path / "run"
    fedlantern.simulate(patients(400), "outcome", study=study, out=out, **QUICK)
    assert_logged(tmp_path / "my runs", out)
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_rounds_are_logged_as_they_come_and_a_failure_is_marked(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "POLL_SECONDS", 0.05)

    def study():
        with tracking.tracked(small_study(tracking=tmp_path / "runs"), tmp_path):
            (tmp_path / "metrics.csv").write_text("round,labels,withheld\n1,20,few\n2,3")
            until(lambda: list(tmp_path.glob("runs/*/*/metrics/labels")))
            raise fedlantern.RunFailedError

    with pytest.raises(fedlantern.RunFailedError):
        study()
    _, run = only_run(tmp_path / "runs")
    assert (run.info.status, run.data.metrics) == ("FAILED", {"labels": 20})


def test_a_refusing_server_loses_nothing_and_its_password_goes_nowhere_else(tmp_path, caplog):
    logins = set()

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.add(base64.b64decode(self.headers["Authorization"].split()[1]))
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        out, rows = tmp_path / "run", patients(400)
        run = fedlantern.simulate(rows, "outcome", out=out, tracking=address, **QUICK)
        server.shutdown()
    assert (len(run.metrics), logins) == (3, {b"me:hunter2"})
    assert "Could not log to MLflow" in caplog.text
    assert "hunter2" not in caplog.text
    assert files_that_hold("hunter2", out) == []
    study = small_study(tracking=address).changed({"rounds": 2})
    assert study.tracking == address
    assert b"tracking" not in wire.encode(Open(study=study))

    fedlantern.simulate(rows, "outcome", out=out, tracking=tmp_path / "r", resume=True, **QUICK)
    assert_logged(tmp_path / "r", out)


def test_without_the_extra_nothing_is_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(fedlantern.UserError, match=r"\.\[mlflow\]"):
        fedlantern.simulate(patients(400), "outcome", out=tmp_path, tracking="runs")
    assert not (tmp_path / "metrics.csv").exists()


@pytest.mark.parametrize("address", ["https://a.example", "sqlite:///a.db", "databricks"])
def test_an_address_is_no_path(tmp_path, address):
    (tmp_path / "study.toml").write_text(f'tracking = "{address}"')
    assert read_study(tmp_path / "study.toml").tracking == address


def test_real_sites_are_tracked_and_never_hear_of_it(tmp_path):
    study = small_study(classes=["ill", "well"], rounds=2, secure_aggregation=False, explain=False)
    with Cluster(tmp_path, ["A"]) as cluster:
        (tmp_path / "study.toml").write_text(study.to_toml())
        cluster.give("A", patients(400), "outcome", labelled=200)
        (tmp_path / "A/policy.toml").write_text("require-secure-aggregation = false")
        cluster.server(), cluster.site("A")
        cluster.run("--set", "tracking=coordinators-own").says("Report:")
    assert_logged(tmp_path / "coordinators-own", tmp_path / "run")
    assert files_that_hold("coordinators-own", tmp_path / "A") == []
