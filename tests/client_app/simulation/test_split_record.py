"""A simulation resumes on its split, whichever subject columns would be inferred today."""

import shutil

import numpy as np
import pandas as pd

import fedlantern
from common.modalities.table import reading
from tests.support import ROOT, chosen_rows, patients

SETTINGS = {"sites": 2, "hidden": [4], "exchanges": 1, "explain": False, "threads": 1}


def assert_resumes_on_the_same_split(rows, run_directory, **settings):
    held_out = pd.read_csv(run_directory / "held-out.csv")[["row", "site"]]
    queried = chosen_rows(run_directory)
    run = fedlantern.simulate(
        rows, "outcome", out=run_directory, resume=True, rounds=2, **SETTINGS, **settings
    )
    assert run.metrics["round"].tolist() == [1, 2]
    assert pd.read_csv(run_directory / "held-out.csv")[["row", "site"]].equals(held_out)
    for before, after in zip(queried, chosen_rows(run_directory), strict=True):
        assert set(before) < set(after)


def test_a_released_run_that_took_a_date_for_a_subject_id_resumes(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/415f89e-false-subject.tar.gz", tmp_path)
    assert "'admitted' seems to name people" in (tmp_path / "run/notices.txt").read_text()
    rows = pd.read_csv(tmp_path / "data.csv")
    assert_resumes_on_the_same_split(rows, tmp_path / "run", ignore="admitted")


def test_a_run_keeps_its_subject_columns_when_the_inference_changes(tmp_path, monkeypatch):
    rows = patients(240).assign(patient_id=np.arange(240) // 3)
    fedlantern.simulate(rows, "outcome", out=tmp_path, rounds=1, **SETTINGS)
    monkeypatch.setattr(reading, "find_subject_columns", lambda data, study: [])
    assert_resumes_on_the_same_split(rows, tmp_path)
