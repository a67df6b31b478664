"""`predict` on rows that are empty, unlike the training rows, or labelled in another type."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import fedlantern
from common.data.dataset import Table
from common.formats import migrations, model_folder
from common.modalities.encoded import encode
from common.modalities.schema import NumberColumn, Schema
from common.study import Study
from fedlantern.api.label_types import keep_label_type, typed_classes
from tests.support import in_process, patients


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rows = patients(400).replace({"ill": "=ill"}).rename(columns={"age": "@age"})
    out = tmp_path_factory.mktemp("run")
    return fedlantern.simulate(rows.assign(row=range(400)), "outcome", out=out, rounds=1, id="row")


def new_rows(count):
    return patients(count, seed=3).drop(columns="outcome").rename(columns={"age": "@age"})


def printed(run, folder, text, *options):
    (folder / "new.csv").write_text(text)
    status, out, error = in_process(folder, "predict", run.folder, "new.csv", *options)
    assert status == 0, error
    return list(csv.DictReader(io.StringIO(out)))


@pytest.mark.parametrize(("empty", "written"), [(0, ""), (3, ""), (0, "NA"), (3, "NA"), (9, "NA")])
def test_each_record_gets_a_line_that_names_its_row(run, tmp_path, empty, written):
    rows = new_rows(10)
    whole = printed(run, tmp_path, rows.to_csv(index=False))
    rows = rows.drop(empty).reindex(rows.index)
    lines = printed(run, tmp_path, "Export\n\n" + rows.to_csv(index=False, na_rep=written))
    assert [int(line["row"]) for line in lines] == list(range(4, 14))
    assert lines.pop(empty)["warning"] == "nothing is filled in"
    del whole[empty]
    assert [line | {"row": ""} for line in lines] == [line | {"row": ""} for line in whole]


def test_python_gives_an_empty_record_its_place_too(run, tmp_path):
    rows = new_rows(5).drop(2).reindex(range(5))
    rows.to_csv(tmp_path / "new.csv", index=False)
    assert run.predict(tmp_path / "new.csv").equals(run.predict(rows))
    marks = run.warnings(rows.set_axis(list("vwxyz")))
    assert marks[marks != ""].to_dict() == {"x": "nothing is filled in"}
    assert run.warnings(rows[2:3]).tolist() == ["nothing is filled in"]


def test_rows_unlike_the_training_rows_are_marked_and_no_others(run, caplog):
    rows = new_rows(200)
    assert not "".join(run.warnings(rows)) + caplog.text
    rows.loc[:49, "ward"] = "Intensive care"
    rows.loc[100:149, "exercise"] += 60
    rows.loc[199, "@age"] = None
    assert run.warnings(rows).tolist() == (
        ["ward is an unknown value"] * 50
        + [""] * 50
        + ["exercise is unusually high"] * 50
        + [""] * 49
        + ["@age is empty"]
    )
    assert len(caplog.messages) == 3
    assert "In 50 of 200 rows (25%), 'ward' has a value" in caplog.text


def test_no_cell_of_the_output_is_a_formula(run, tmp_path):
    rows = new_rows(40).assign(row=["=1+1", "@x", "-2+3", "007"] * 10)
    rows.loc[0, "@age"] = None
    lines = printed(run, tmp_path, rows.to_csv(index=False), "--explain")
    assert [line["id_row"] for line in lines[:4]] == ["'=1+1", "'@x", "'-2+3", "007"]
    assert {line["prediction"] for line in lines} == {"'=ill", "well"}
    assert not [cell for line in lines for cell in line.values() if cell.startswith(tuple("=+-@"))]


def test_a_wild_value_is_bounded_but_not_for_a_model_that_learned_without_bounds():
    def inputs(format, **more):
        column = NumberColumn(kind="number", name="x", marks_missing=False, **more)
        saved = {"format": format, "label": "y", "classes": [], "columns": [column.model_dump()]}
        schema = Schema(**migrations.schema(saved | {"vocabulary": None}))
        table = Table(pd.DataFrame({"x": [-9999.0, 1, 30, 9999]}), [])
        return np.sinh(encode(table, schema, None).inputs.numpy().ravel())

    assert inputs(1, mean=0, scale=1) == pytest.approx([-1000, 1, 30, 1000], 1e-5)
    assert inputs(2, mean=0, scale=1) == pytest.approx([-10, 1, 10, 10], 1e-5)
    assert inputs(2, mean=0, scale=1, usual=(-1, 40)) == pytest.approx([-10, 1, 30, 40], 1e-5)


def classes_after_loading(folder, source, classes):
    model_folder.write_description(folder, Study(), Schema(label="y", classes=classes))
    (folder / "damaged.parquet").write_bytes(b"PAR1")
    keep_label_type(folder, [folder / "damaged.parquet", source, folder])
    return typed_classes(model_folder.read_description(folder)[1])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (pd.Series(["0", "1"]), ["0", "1"]),
        (pd.Series(["0.0", "1.0"], dtype=object), ["0", "1"]),
        (pd.Series(["True", "False"], dtype="string"), ["True", "False"]),
        (pd.Series([0, 1], dtype="uint8"), ["0", "1"]),
        (pd.Series([0, 1, None], dtype="Int64"), ["0", "1"]),
        (pd.Series([0.5, 1.0, None]), ["0.5", "1"]),
        (pd.Series([False, True]), ["false", "true"]),
        (pd.Series([False, True, None], dtype="boolean"), ["false", "true"]),
        (pd.Series(pd.Categorical(["1", "2"], ["3", "2", "1"], ordered=True)), ["1", "2"]),
        (pd.Series([1, 2], dtype="category"), ["1", "2"]),
    ],
)
def test_classes_keep_the_label_columns_type(tmp_path, labels, classes):
    frame = labels.to_frame("Y")
    found = classes_after_loading(tmp_path, frame, classes)
    pd.testing.assert_series_equal(found, labels.dropna())
    frame.to_parquet(file := tmp_path / "rows.parquet")
    found = classes_after_loading(tmp_path, file, classes)
    pd.testing.assert_series_equal(found, pd.read_parquet(file)["Y"].dropna(), check_names=False)


def test_numbers_mapped_to_words_are_words_and_an_npz_has_types_too(tmp_path):
    frame = pd.DataFrame({"y": [0, 1]})
    assert classes_after_loading(tmp_path, frame, ["ill", "well"]).tolist() == ["ill", "well"]
    np.savez(tmp_path / "a.npz", y_train=np.array(["0", "1"]))
    assert classes_after_loading(tmp_path, tmp_path / "a.npz", ["0", "1"]).tolist() == ["0", "1"]


@pytest.mark.parametrize(
    "values", [[-1, 2], [0.5, 1.0], [False, True], ["042", "42"], ["1.1", "1.10"], ["inf", "1"]]
)
def test_classes_from_a_text_file_are_numbers_unless_they_are_codes(values):
    classes = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
    assert typed_classes(Schema(label="y", classes=classes)).equals(pd.Series(values))


def test_a_code_for_not_known_is_an_empty_value_and_totals_are_no_record(run):
    rows = new_rows(20).astype({"exercise": object}).set_axis(range(100, 120))
    rows.loc[[100, 101], "exercise"] = "UNK", -999
    assert run.warnings(rows).tolist() == ["exercise is empty"] * 2 + [""] * 18
    rows = new_rows(20)
    rows.loc["sum"] = rows.sum(numeric_only=True)
    assert run.predict(rows).index.tolist() == list(range(20))


def test_a_simulation_predicts_in_its_labels_type(tmp_path):
    rows = patients(200).replace({"ill": "1", "well": "0"}).astype({"outcome": "category"})
    fedlantern.simulate(rows, "outcome", out=tmp_path, rounds=1)
    for folder in tmp_path, tmp_path / "sites/1/model":
        assert (fedlantern.load(folder).predict(rows) == rows["outcome"]).mean() > 0.7
