"""docs/guide.md, run as it is written."""

import re
import shlex
import shutil
from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fedlantern
from tests.support import ROOT, in_process, shared_data

PAGE = (ROOT / "docs/guide.md").read_text("utf-8")


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    """The reader's folder, and the variables of the page's Python."""
    folder, variables = tmp_path_factory.mktemp("guide"), {}
    for file in shared_data("heart_disease").glob("*.csv"):
        shutil.copyfile(file, folder / file.name)
    for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", PAGE):
        match language:
            case "toml":
                (folder / "study.toml").write_text(code)
            case "sh":
                for program, *arguments in map(shlex.split, code.splitlines()):
                    status, _, error = in_process(folder, *arguments)
                    assert (program, status) == ("fedlantern", 0), error
            case "python":
                with chdir(folder):
                    exec(code, variables)
            case _:
                assert (folder / "va.csv").read_text().startswith(code)
    return SimpleNamespace(folder=folder, **variables)


def overall(run):
    return fedlantern.load(run).scores.query("scope == 'all'").set_index("score")


@pytest.mark.parametrize(("run", "column"), [("run", 1), ("external", 2)])
def test_the_table_is_within_the_intervals(guide, run, column):
    """Not to the digit: another processor may round its way to other queries."""
    found = overall(guide.folder / run)
    lines = re.findall(r"\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", PAGE)
    assert len(lines) == 5
    for line in lines:
        assert found["low"][line[0]] < float(line[column]) < found["high"][line[0]], line
    assert found["low"]["accuracy"] > found["high"]["commonest_class_accuracy"]


def test_the_export_is_the_model_that_was_scored(guide):
    model, file = fedlantern.load(guide.folder / "run"), guide.folder / "cleveland.csv"
    assert model.metrics["labels"].iloc[-1] == 270
    assert guide.labels.tolist() == model.predict(file).tolist()
    assert np.abs(guide.probabilities - model.predict_proba(file).to_numpy()).max() < 1e-5
    ill, flagged = pd.read_csv(file)["num"] > 0, guide.labels == "disease"
    wanted = {
        "accuracy": metrics.accuracy_score(ill, flagged),
        "sensitivity": metrics.recall_score(ill, flagged),
        "auroc": metrics.roc_auc_score(ill, guide.probabilities[:, 0]),
    }
    found = overall(guide.folder / "external")["value"][list(wanted)]
    assert found.to_dict() == pytest.approx(wanted, abs=0.001)
    women = guide.rows["sex"].astype(float) == 0
    assert guide.by_group["sensitivity"]["sex = 0"] == pytest.approx(flagged[women & ill].mean())


def test_what_it_says_of_age_and_of_joining(guide):
    cleared = guide.by_group["specificity"]
    assert cleared["age = under 50"] > cleared["age = 60 and over"] + 0.2
    assert "where age is under 50. That gap" in (guide.folder / "external/report.html").read_text()
    assert guide.by_site.count().to_dict() == {"alone": 3, "site": 3}
    assert "beyond chance" not in (guide.folder / "run/report.html").read_text()
