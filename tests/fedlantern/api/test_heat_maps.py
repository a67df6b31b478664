import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedlantern
from tests.support import in_process, patients, squares, write_squares


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    write_squares((folder := tmp_path_factory.mktemp("study")) / "images", 120)
    return fedlantern.simulate(folder / "images", out=folder / "run", sites=2, rounds=2)


def explained(run, within, *arguments):
    status, out, error = in_process(within, "predict", run.folder, *arguments)
    assert status == 0, error
    return pd.read_csv(io.StringIO(out))


def test_a_square_is_blue_if_it_is_of_the_positive_class_and_otherwise_orange(run):
    pixels, sides = squares(6, 24, seed=1)
    for drawn, side in zip(run.heat_maps(pixels), sides, strict=True):
        colours = np.asarray(drawn, int)
        sign = 1 if side == run.classes[run.schema.positive_class] else -1
        strongest = (sign * (colours[..., 2] - colours[..., 0])).sum(axis=0).argmax()
        assert (strongest < drawn.width / 2) == (side == "left")
    told = run.prediction_table(pixels, explain=True)
    assert "heat_map" not in told
    assert told["explanation"].str.match(r"[a-z ]+ \([+-]\d").all()


def test_the_command_writes_a_new_folder_whatever_the_images_are_called(run, tmp_path, caplog):
    names = ["a b.png", "a-b.png", "a b.jpg", "=1+1\n.png", "x/y.z/a.png", f"{'𠀀' * 60}.png"]
    (tmp_path / "new/x/y.z").mkdir(parents=True)
    for name in names:
        Image.new("L", (300, 150), 90).save(tmp_path / "new" / name)
    (tmp_path / "heat-maps-1").touch()
    with caplog.at_level("INFO", "fedlantern"):
        files = explained(run, tmp_path, "new", "--explain")["heat_map"]
    assert "Heat maps are in heat-maps-2." in caplog.text
    assert [tmp_path / file for file in files] == sorted(tmp_path.glob("heat-maps-2/*"))
    assert len(files) == len(names)
    with Image.open(tmp_path / files[0]) as drawn:
        assert drawn.size == (300, 150)


def test_heat_maps_never_lie_among_the_images(run, tmp_path, monkeypatch):
    write_squares(images := tmp_path / "images", 4)
    (tmp_path / "link").symlink_to(images)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(images.rglob("*"))
    one = next(images.glob("*/*"))
    for within, source in [(images, "."), (one.parent, one.name)]:
        file = explained(run, within, source, "--explain")["heat_map"][0]
        assert Path(file).parent.parent == tmp_path
    status, _, error = in_process(tmp_path, "predict", run.folder, images, "--heat-maps", "link/m")
    assert (status, "among the images" in error) == (2, True)
    assert set(images.rglob("*")) == before
    named = explained(run, tmp_path, images, "--heat-maps", "my/maps")
    assert named["heat_map"].str.startswith("my/maps/").all()


def test_a_table_has_none(tmp_path):
    run = fedlantern.simulate(patients(200), "outcome", out=tmp_path, sites=2, rounds=1)
    with pytest.raises(fedlantern.UserError, match="Heat maps are for images"):
        run.heat_maps(patients(3))
