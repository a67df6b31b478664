"""A study that begins with an earlier one's model."""

import shutil

import numpy as np
import pytest

import fedlantern
from common.errors import UserError
from common.formats import model_folder
from tests.support import ROOT, handlers_for, patients, run_sites, small_study, weights_of

FEW = {"sites": 2, "initial": 5, "budget": 1, "rounds": 1, "explain": False}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    out = tmp_path_factory.mktemp("last-year")
    settings = {"sites": 2, "initial": "100%", "budget": 0, "rounds": 3, "explain": False}
    run = fedlantern.simulate(patients(800), "outcome", out=out, **settings)
    model_folder.write_schema(out, run.schema.model_copy(update={"threshold": 0.2}))
    return out


def test_a_few_labels_do_not_undo_the_model_and_its_threshold_is_dropped(old, tmp_path):
    rows, unseen = patients(300, seed=1).assign(height=np.arange(300) % 40), patients(2_000, seed=2)
    run, before = (
        fedlantern.simulate(rows, out=tmp_path, start_from=old, **FEW),
        fedlantern.load(old),
    )
    moved = (run.predict_proba(unseen) - before.predict_proba(unseen)).abs().to_numpy().mean()
    assert 0 < moved < 0.02
    assert run.schema.columns == before.schema.columns
    assert run.schema.threshold is None
    notices = (tmp_path / "notices.txt").read_text()
    assert "Dropped its threshold of 0.2" in notices
    assert "Left out the column 'height'" in notices


def test_many_labels_do_change_it(old, tmp_path):
    rows = patients(2_000, seed=1)
    rows["outcome"] = np.where(rows["exercise"] < 3, "ill", "well")
    settings = FEW | {"initial": "100%", "budget": 0, "rounds": 4}
    run = fedlantern.simulate(rows, out=tmp_path, start_from=old, **settings)
    assert (fedlantern.load(old).predict(rows) == rows["outcome"]).mean() < 0.7
    assert run.metrics["accuracy"].iloc[-1] > 0.9


def test_no_site_learns_the_path_and_a_run_resumes_without_it(old, tmp_path):
    copy = shutil.copytree(old / "sites/1/model", tmp_path / "secret-folder")
    study, heard = small_study(**FEW, start_from=copy), []

    def run(out, rounds, resume=False):
        def listening(handle):
            return lambda payload: heard.append(payload) or handle(payload)

        handlers = map(listening, handlers_for(study, tmp_path / out, patients(300, seed=1)))
        run_sites(list(handlers), study.changed({"rounds": rounds}), tmp_path / out, resume)
        return weights_of(tmp_path / out)

    first = run("run", 1)
    shutil.rmtree(copy)
    assert not np.array_equal(run("run", 2, resume=True), first)
    assert any(b"outcome" in payload for payload in heard)
    assert not any(b"secret-folder" in payload for payload in heard)


@pytest.mark.parametrize(
    ("kind", "data"), [("table", "data.csv"), ("text", "data.csv"), ("images", "data")]
)
def test_from_a_released_folder(tmp_path, kind, data):
    shutil.unpack_archive(ROOT / f"tests/released/db4bb95-{kind}.tar.gz", tmp_path)
    old, data = tmp_path / "run", tmp_path / data
    run = fedlantern.simulate(
        data, out=tmp_path / "next", start_from=old, sites=2, rounds=1, budget=1, threads=1
    )
    assert (run.predict(data) == fedlantern.load(old).predict(data)).mean() > 0.85


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "ward"}, "its 'label' is 'outcome', not 'ward'"),
        ({"classes": ["ill", "well", "dead"]}, "its 'classes' is"),
        ({"hidden": [8]}, "its 'hidden' is unset"),
        ({"network": "linear"}, "its 'network' is 'default'"),
        ({"text": "ward"}, "its 'text' is unset"),
        ({"aggregation": "median"}, "needs the 'recipe' tuned, and the 'aggregation' mean"),
        ({"dp_sgd": True, "epsilon": 4}, "trained without 'dp-sgd'"),
        ({"ignore": "age"}, "reads the column 'age'"),
        ({"start_from": "nowhere"}, "not a run folder"),
        ({"data": patients(300).drop(columns="age")}, "columns that the data lacks: 'age'"),
        ({"data": patients(300).replace("well", "fine")}, "'fine' .* is not a class"),
    ],
)
def test_mistakes(old, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        fedlantern.simulate(**{"data": patients(300), "start_from": old} | settings, out=tmp_path)
