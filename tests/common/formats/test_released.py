"""What a released Fedlantern stored still opens. Each archive was written by the commit it names,
from made-up data, and its `expected.csv` holds what that commit read back.
tests/released/write_archives.py writes a new release's."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import fedlantern
from client_app.data.own_data import OwnData
from client_app.evaluate.site_metrics import last_review
from client_app.labels.store import Store
from client_app.privacy.ledger import epsilon_of, spent_by_all_runs
from client_app.privacy.policy import Policy
from client_app.site import Site
from common.modalities import MODALITIES
from fedlantern.engines.processes import free_port
from fedlantern.labelling.task import Task
from fedlantern.report import write_report
from tests.cluster import Cluster
from tests.support import ROOT, chosen_rows, encoder_files, in_process, patients

SMALL = {"sites": 2, "hidden": [4], "exchanges": 1}


def unpacked(name, folder):
    [archive] = ROOT.glob(f"tests/released/{name}.tar.*")
    shutil.unpack_archive(archive, folder)
    return folder


def assert_predicts(model, rows, expected):
    expected = pd.read_csv(expected)
    chances = fedlantern.load(model).predict_proba(rows)
    np.testing.assert_allclose(chances[: len(expected)], expected, atol=1e-6)


def assert_reports_and_resumes(folder, data, **settings):
    assert "60 labels in 2 rounds" in write_report(folder).read_text()
    store = Store(folder / "sites/1/store.sqlite")
    assert last_review(store, store.latest_run("join")).round == 2
    before, asked = pd.read_csv(folder / "metrics.csv"), chosen_rows(folder)
    run = fedlantern.simulate(data, out=folder, resume=True, rounds=3, **SMALL, **settings)
    assert run.metrics["labels"].tolist()[:2] == [40, 60]
    assert run.metrics["accuracy"][0] == before["accuracy"][0]
    assert all(set(old) <= set(new) for old, new in zip(asked, chosen_rows(folder), strict=True))
    return run.metrics


def test_the_first_run_folder(tmp_path):
    unpacked("b9e0ac1", tmp_path)
    assert_predicts(tmp_path, patients(5, seed=1), tmp_path / "expected.csv")
    before = pd.read_csv(tmp_path / "metrics.csv")
    metrics = assert_reports_and_resumes(tmp_path, patients(200), label="outcome")
    assert metrics["labels"].tolist() == [40, 60, 80]
    assert metrics["accuracy"][:2].tolist() == before["accuracy"].tolist()


@pytest.mark.parametrize(
    ("kind", "data", "settings", "labels"),
    [
        ("table", "data.csv", {"label": "outcome"}, 80),
        ("text", "data.csv", {"label": "outcome", "text": "note"}, 80),
        ("images", "data", {}, 64),
    ],
)
def test_a_run_folder_predicts_reports_and_resumes(tmp_path, kind, data, settings, labels):
    run, data = unpacked(f"db4bb95-{kind}", tmp_path) / "run", tmp_path / data
    for model in (run, run / "sites/1/model"):
        assert_predicts(model, data, tmp_path / "expected.csv")
    assert assert_reports_and_resumes(run, data, threads=1, **settings)["labels"][2] == labels


def run_command(directory, *arguments):
    status, output, error = in_process(directory, *arguments)
    assert status == 0, error
    return output


def assert_predict_command_matches(directory, model, data, tolerance=1e-4):
    expected = pd.read_csv(directory / "expected.csv")
    predictions = pd.read_csv(io.StringIO(run_command(directory, "predict", model, data)))
    np.testing.assert_allclose(predictions[expected.columns], expected, atol=tolerance)
    return predictions


def assert_report_command_writes(directory, text):
    (report := directory / "run/report.html").unlink()
    run_command(directory, "report", "run")
    assert text in report.read_text()


@pytest.mark.parametrize("kind", ["table", "secure", "text", "images"])
def test_a_simulation_predicts_reports_and_resumes(tmp_path, kind):
    run = unpacked(f"415f89e-{kind}", tmp_path) / "run"
    data, tolerance = "data" if kind == "images" else "data.csv", 1e-4
    if modality := {"text": "text", "images": "image"}.get(kind):
        encoder_files(MODALITIES[modality].encoder.name)
        tolerance = 0.05  # an encoder runs in bfloat16 or float32, by the processor
    for model in ("run", "run/sites/1/model"):
        predictions = assert_predict_command_matches(tmp_path, model, data, tolerance)
    assert_report_command_writes(tmp_path, "60 labels in 2 rounds")
    before, queried = pd.read_csv(run / "metrics.csv"), chosen_rows(run)

    run_command(tmp_path, "simulate", "--study=study.toml", "--out=run", "--resume", "--rounds=3")

    metrics = pd.read_csv(run / "metrics.csv")
    assert metrics["labels"].tolist() == [40, 60, 80]
    range_middles = before[["accuracy_at_least", "accuracy_at_most"]].mean(axis=1)
    pd.testing.assert_series_equal(
        metrics["accuracy"][:2], before["accuracy"].fillna(range_middles)
    )
    assert all(set(old) < set(new) for old, new in zip(queried, chosen_rows(run), strict=True))
    if kind == "table":  # with threshold = 0.3 and subgroups = ["ward"]
        assert predictions["p_ill"].between(0.3, 0.5).any()
        assert (predictions["prediction"] == "ill").equals(predictions["p_ill"] >= 0.3)
        assert "Cardiac" in (run / "scores.csv").read_text()


@pytest.fixture(params=["db4bb95", "415f89e"])
def federation(tmp_path, request):
    return unpacked(f"{request.param}-federation", tmp_path)


def open_site(directory):
    source = OwnData(directory / "data.csv", directory / "answers.csv")
    return Site(directory.name, source, directory, Policy.read(directory / "policy.toml"))


def read_annotations(site):
    """The site's labels that an annotator gave, sorted, with the columns of its expected.csv."""
    task, annotations = Task.latest(site), []
    for key, label in site.store.labels(task.key).items():
        if label.who.startswith("Annotator"):
            cells = task.row(key).cells
            annotations.append([cells["age"][0], cells["exercise"][0], label.label, label.who])
    return sorted(annotations)


def assert_annotations_are_kept(directory):
    expected = pd.read_csv(directory / "expected.csv").to_numpy().tolist()
    assert expected
    assert read_annotations(open_site(directory)) == sorted(expected)


@pytest.mark.parametrize("name", "ABC")
def test_a_sites_labels_stay_on_their_rows_and_its_budget_stays_spent(federation, name):
    assert_annotations_are_kept(federation / name)
    store = open_site(federation / name).store
    assert epsilon_of(spent_by_all_runs(store), 1e-5) >= 4 - 1e-6


def test_a_sites_labels_follow_a_column_that_was_added_before_the_upgrade(federation):
    rows = pd.read_csv(file := federation / "A/data.csv", dtype=str)
    rows.assign(bed=rows.index % 9).to_csv(file, index=False)
    assert_annotations_are_kept(federation / "A")


def assign_free_port(federation):
    port = free_port()
    for file in [federation / "server/server.toml", *federation.glob("*/site.toml")]:
        file.write_text(re.sub(r"port = \d+", f"port = {port}", file.read_text()))


def test_a_deployed_run_predicts_reports_and_resumes(federation):
    for model in ("run", "A/model"):
        assert_predict_command_matches(federation, model, "A/data.csv")
    before = pd.read_csv(federation / "run/metrics.csv")["labels"].tolist()
    assert_report_command_writes(federation, f"{before[-1]} labels in 2 rounds")

    assign_free_port(federation)
    with Cluster(federation, sites=[]) as cluster:
        cluster.server()
        for name in "ABC":
            if not (roster := federation / name / "roster.txt").exists():
                roster.write_text(run_command(federation, "roster", "server"))  # CHANGELOG.md
            cluster.site(name)
        cluster.run("--resume", "--set=rounds=3").ends_with(0)

    metrics = pd.read_csv(federation / "run/metrics.csv")
    assert metrics["sites"].tolist() == [3, 3, 3]
    assert metrics["labels"].tolist()[:2] == before
    assert metrics["labels"][2] > before[-1]
    for name in "ABC":
        assert_annotations_are_kept(federation / name)
