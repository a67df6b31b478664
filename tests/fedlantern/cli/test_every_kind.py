"""Each command that follows a study, on each kind of data, since each has a path of its own."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from common.modalities import DINOV2, MINILM
from tests.fedlantern.api.test_encoders import SIGNS
from tests.fedlantern.api.test_text import notes
from tests.support import encoder_files, in_process, patients, squares, write_squares

ROWS = 100


def table(folder):
    patients(4 * ROWS).to_csv(folder / "rows.csv", index=False)
    return "rows.csv", 'label = "outcome"\nsubgroups = ["ward"]'


def text(folder):
    notes(ROWS, SIGNS)[["note", "outcome"]].to_csv(folder / "rows.csv", index=False)
    return "rows.csv", 'label = "outcome"\ntext = ["note"]'


def text_beside_columns(folder):
    rows = notes(ROWS, SIGNS)[["note", "outcome"]].join(patients(ROWS)[["age", "ward"]])
    rows.to_csv(folder / "rows.csv", index=False)
    return "rows.csv", 'label = "outcome"\ntext = ["note"]\nsubgroups = ["ward"]'


def array(folder):
    pixels, names = squares(ROWS, 12)
    np.savez(folder / "images.npz", x_train=pixels, y_train=names)
    return "images.npz", ""


def folders(folder):
    write_squares(folder / "images", ROWS)
    return "images", "image-size = 36"


def manifest(folder):
    (pixels, names), files = squares(ROWS, 12), [f"scans/{n}.png" for n in range(ROWS)]
    (folder / "scans").mkdir()
    for file, own in zip(files, pixels, strict=True):
        Image.fromarray(own).save(folder / file)
    rows = patients(ROWS)[["age", "ward"]].assign(scan=files, side=names)
    rows.to_csv(folder / "rows.csv", index=False)
    return "rows.csv", 'label = "side"\nsubgroups = ["ward"]'


ENCODED = [text, text_beside_columns, array, folders, manifest]


@pytest.mark.parametrize(
    ("kind", "more"),
    [(table, ""), *((each, more) for each in ENCODED for more in ("", 'encoder = "none"'))],
)
def test_evaluate_predict_and_the_next_study_agree(tmp_path, kind, more):
    def fedlantern(*arguments):
        status, printed, error = in_process(tmp_path, *arguments)
        assert status == 0, error
        return printed

    encoder_files(MINILM.name), encoder_files(DINOV2.name)
    data, settings = kind(tmp_path)
    (tmp_path / "study.toml").write_text(f"sites = 2\nrounds = 1\n{settings}\n{more}")
    study = data, "--study=study.toml"
    assert "leaves the site" in fedlantern("check", *study)
    fedlantern("simulate", *study, "--out=run")
    fedlantern("simulate", *study, "--out=run", "--rounds=2", "--resume")

    predicted = pd.read_csv(io.StringIO(fedlantern("predict", "run", data, "--explain")))
    assert predicted["explanation"].notna().all()
    fedlantern("evaluate", "run", data, "--out=scored")
    scored = pd.read_csv(tmp_path / "scored/held-out.csv").sort_values("row")
    np.testing.assert_allclose(scored.filter(like="p_"), predicted.filter(like="p_"), atol=0.02)

    fedlantern(
        "simulate", *study, "--out=next", "--set=start-from=run", "--initial=0", "--budget=1"
    )
    again = pd.read_csv(io.StringIO(fedlantern("predict", "next", data)))
    np.testing.assert_allclose(again.filter(like="p_"), predicted.filter(like="p_"), atol=0.02)
    fedlantern("export", "run", "--format=mlflow", "--out=exported")
    fedlantern("compare", *study, "--strategies=fed-mads", "--seeds=1", "--out=compared")
