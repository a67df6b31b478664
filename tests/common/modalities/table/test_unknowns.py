"""What is read as "not known", in training and in new rows, and that no row's key moves for it."""

import numpy as np
import pandas as pd
import pytest

from common.data.row_keys import content_hashes
from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.modalities.table.parsing.declared import Declared
from common.modalities.table.parsing.study_table import read_cells, read_new_rows
from common.modalities.table.parsing.tables import read, read_table
from common.study import Study

RANDOM = np.random.default_rng(0)
LAB = RANDOM.normal(5, 1, 300).round(2)
AGE = RANDOM.integers(18, 96, 300)
CHOLESTEROL = np.append(RANDOM.normal(246, 48, 299).round(), 564)
COST = RANDOM.lognormal(5, 1.2, 300).round()
DAYS = [
    str(day) for day in np.datetime64("2018-01-01") + RANDOM.integers(0, 2_000, 300).astype("m8[D]")
]


def table(values, *more):
    return pd.DataFrame({"x": [str(each) for each in [*values, *more]]})


def trained(kind, mean, scale, marks_missing=True, name="x"):
    known = NumberColumn(kind=kind, name=name, mean=mean, scale=scale, marks_missing=marks_missing)
    return Schema(label="y", classes=["a", "b"], columns=[known])


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (LAB, [9999]),
        (LAB, [-999] * 400),
        (LAB, [99.9, "UNK", "n/a", "-"]),
        (AGE, [999, 888, -1, -9]),
        (CHOLESTEROL, [999] * 10),
        ([*LAB, 5_000], [999] * 10),
        (COST * 100, [-99]),
        (AGE % 5, [97, 98, 99]),
        ([], [-999] * 30),
        (DAYS, ["1900-01-01", "9999-12-31", "1970-01-01", "0000-00-00", "UNK", "-999"]),
    ],
    ids=range(10),
)
def test_codes_and_words_are_missing_and_counted(values, codes):
    frame, _, [notice], *_ = read(table(values, *codes), Declared())
    assert frame["x"].isna().tolist() == [False] * len(values) + [True] * len(codes)
    assert f"{len(codes)} in 'x' (" in notice
    assert "`missing`" in notice


@pytest.mark.parametrize(
    "values",
    [
        [*AGE, 99],
        [*COST, 999],
        [96, 97, 98, 99, 100] * 20,
        [199, 299, 499, 999] * 20,
        [-1, 0, 1] * 20,
        [-1, *range(30)],
        [*range(-20, 20)],
        [20, 25, 88],
        [*[0] * 900, *COST * 10, 99_999],
        [f"{year}-01-01" for year in range(1890, 1980)],
    ],
    ids=range(10),
)
def test_real_values_that_look_like_codes_are_kept(values):
    frame, _, notices, *_ = read(table(values), Declared())
    assert (frame["x"].notna().all(), notices) == (True, [])


def test_missing_is_for_all_columns_or_for_one():
    rows = pd.DataFrame(
        {
            "id": ["0", "1", "2"],
            "chol": ["0.0", "lost", "200"],
            "ward": ["LOST", "0", "ICU"],
            "seen": ["31/01/1950", "lost", "13/02/2024"],
            "y": ["a", "lost", "b"],
        }
    )
    cells = read_cells(rows, Study(label="y", id="id", missing=[0, "lost", "1950-01-31"]))
    assert cells.isna().sum().to_dict() == {"id": 0, "chol": 2, "ward": 2, "seen": 2, "y": 1}
    cells = read_cells(rows.drop(columns="seen"), Study(label="y", missing={"CHOL": [0, "lost"]}))
    assert cells.isna().sum().to_dict() == {"id": 0, "chol": 2, "ward": 0, "y": 0}
    assert read_table(table(LAB, 9999), missing={"x": []})["x"].max() == 9999


@pytest.mark.parametrize(
    ("cell", "schema", "missing"),
    [
        ("-999", trained("number", 5, 1), True),
        ("-999", trained("number", 5, 1, marks_missing=False), True),
        ("999", trained("number", 246, 52), True),
        ("99", trained("number", 3, 1), True),
        ("UNK", trained("number", 5, 1), True),
        ("0", trained("number", 5, 1), True),
        ("999", trained("number", 900, 200), False),
        ("99", trained("number", 50, 18), False),
        ("99999", trained("number", 1_079, 7_452, marks_missing=False), False),
        ("1900-01-01", trained("date", 18_000, 500), True),
    ],
)
def test_a_single_new_row_is_judged_by_the_training_data(cell, schema, missing):
    rows = read_new_rows(table([cell]), Study(label="y", missing=[0]), schema)
    assert rows["x"].isna().tolist() == [missing]


def years(name, written, **declared):
    rows = pd.DataFrame({name: [f"25/06/{year}" for year in written]})
    return read_table(rows, **declared)[name].dt.year.tolist()


def test_a_two_digit_year_of_birth_is_not_in_the_future():
    assert years("DOB", ["39", "55", "05"]) == [1939, 1955, 2005]
    assert years("d1", ["39", "45", "2039"]) == [1939, 1945, 2039]
    assert years("due", ["39", "24"]) == [2039, 2024]
    assert years("born", range(20, 90)) == list(range(1920, 1990))
    all_ages = [*range(1939, 2024, 2)]
    assert years("born", [f"{year % 100:02}" for year in all_ages]) == all_ages
    known = {"d1": trained("date", -5_500, 7_300, name="d1").columns[0]}
    assert years("d1", ["24", "05"], trained=known) == [1924, 2005]
    misread = {"born": trained("date", 1_679, 10_860, name="born").columns[0]}
    assert years("born", ["39"], trained=misread) == [2039]  # as that model was trained


@pytest.mark.parametrize(
    ("labels", "classes", "is_class"),
    [
        (["north", "NA"], ["north", "NA"], True),
        (["EU", "APAC", "NA"], [], True),
        (["K", "NA"], [], False),
        (["CL", "", "NA"], [], True),
        (["CR", "PD", "NA"], [], False),
        (["ill", "well", "NA"], [], False),
        (["EU", "APAC", "NA"], ["EU", "APAC"], False),
    ],
)
def test_na_can_be_a_class(labels, classes, is_class):
    cells = read_cells(pd.DataFrame({"x": 1.5, "y": labels}), Study(label="y", classes=classes))
    assert (cells["y"].iloc[-1] == "NA") == is_class


def test_categories_keep_their_zeros_in_a_single_new_row():
    known = CategoryColumn(name="x", categories=["0042", "042"], marks_missing=False)
    schema = Schema(label="y", classes=["a", "b"], columns=[known])
    assert read_new_rows(table(["042"]), Study(label="y"), schema)["x"].tolist() == ["042"]


@pytest.mark.parametrize("missing", [[], ["UNK", "-999", "ICU", "1"]])
def test_keys_are_those_of_the_cells_as_written(missing):
    """`released` is what the first release made of these cells."""
    rows = pd.DataFrame(
        {
            "lab": ["-999", "4.5", "-", "5"],
            "smoker": ["UNK", "1", "<1.5", "UNK"],
            "icd": ["042", "0042", "-", "117"],
            "dob": ["25/06/39", "25/06/55", "01/01/1900", ""],
            "ward": ["ICU", "ICU", "ER", ""],
        }
    )
    released = rows.replace("", None).assign(
        lab=[-999, 4.5, np.nan, 5],
        icd=[42, 42, np.nan, 117],
        dob=np.array(["2039-06-25", "1955-06-25", "1900-01-01", "NaT"], "datetime64[s]"),
    )
    as_written = read(rows, Declared(missing=missing)).as_written
    assert content_hashes(as_written).tolist() == content_hashes(released).tolist()
