import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedlantern
from tests.support import in_process, squares, write_squares


def test_a_folder_of_mixed_sizes_and_modes(tmp_path):
    write_squares(tmp_path / "images", 160)
    (tmp_path / "images/.DS_Store").touch()
    Image.new("L", (20, 20)).save(tmp_path / "images/no label.png")
    run = fedlantern.simulate(tmp_path / "images", out=tmp_path / "run", sites=2, rounds=3)

    _, out, _ = in_process(tmp_path, "predict", "run", "images", "--explain")
    predicted = pd.read_csv(io.StringIO(out))
    assert len(predicted) == 161
    assert (predicted["prediction"] == predicted["file"].str.split("/").str[0]).sum() >= 158
    top = run.prior.query("`class` == 'left' and direction == 1")["feature"][:10]
    assert (top.str.extract(r"c(\d+)")[0].astype(int) < run.schema.image.side / 2).all()


def test_an_npz_with_its_own_test_rows_and_arrays_to_predict(tmp_path):
    (x, y), (x_test, y_test) = squares(120, 40), squares(30, 40, seed=1)
    np.savez(tmp_path / "a.npz", x_train=x / 255, y_train=y, x_test=x_test / 255, y_test=y_test)
    run = fedlantern.simulate(tmp_path / "a.npz", out=tmp_path / "run", sites=2, rounds=3)
    assert run.metrics["test_rows"].iloc[-1] == 30
    assert run.predict(x_test).tolist() == y_test.tolist()
    assert run.explain(x_test).columns[[0, -1]].tolist() == ["patch r0 c0", "patch r15 c15"]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: file.write_text("no image"), "bad.png is not a readable image"),
        (lambda file: Image.new("1", (9000, 9000)).save(file), "more than 64,000,000 pixels"),
    ],
)
def test_a_bad_image_is_named(tmp_path, write, message):
    write_squares(tmp_path / "images", 60)
    write(tmp_path / "images/left/bad.png")
    status, _, error = in_process(tmp_path, "simulate", "images", "--sites", 2, "--out", "run")
    assert status == 2
    assert message in error


def test_a_pickle_in_an_npz_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=np.array([{}], object))
    with pytest.raises(fedlantern.UserError, match="not a readable"):
        fedlantern.simulate(tmp_path / "a.npz", out=tmp_path / "run")


def test_a_split_of_ten_bit_images(tmp_path):
    for side, count in ("Training", 80), ("Testing", 24):
        for number, (pixels, name) in enumerate(zip(*squares(count, 12, count), strict=True)):
            (folder := tmp_path / "images" / side / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint16) * 4).save(folder / f"{number}.png")
    run = fedlantern.simulate(tmp_path / "images", out=tmp_path / "run", sites=2, rounds=2)
    assert (run.classes, run.schema.image.levels) == (["left", "right"], [(0, 1023)])
    assert run.metrics["test_rows"].iloc[-1] == 24
    predicted = run.predict(tmp_path / "images")
    assert (predicted == predicted.index.str.split("/").str[1]).sum() >= 100
