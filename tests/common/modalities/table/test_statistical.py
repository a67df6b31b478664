"""SPSS, SAS and Stata files."""

import gzip
from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from common.errors import UserError
from common.modalities.table.parsing.tables import read_table

NAN = np.nan
ROWS = pd.DataFrame(
    {
        "AGE": [50.5, 61, NAN, 38],
        "SEX": [1.0, 2, 2, NAN],
        "WARD": ["ICU", "", "ER", "ICU"],
        "SEEN": [date(2024, 1, 31), date(1950, 6, 1), None, date(2024, 2, 1)],
    }
)
READ = ROWS.assign(WARD=["ICU", None, "ER", "ICU"], SEEN=ROWS["SEEN"].astype("datetime64[s]"))
SEX = {"SEX": {1: "male", 2: "female"}}
LABELLED = READ.assign(SEX=["male", "female", "female", None])


def written(folder, kind, rows=ROWS, **options):
    getattr(pyreadstat, f"write_{kind}")(rows, file := folder / "export.dat", **options)
    return file


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("sav", {"variable_value_labels": SEX}, LABELLED),
        ("sav", {"variable_value_labels": SEX, "compress": True}, LABELLED),
        ("dta", {"variable_value_labels": SEX}, LABELLED),
        ("dta", {"version": 10, "variable_format": {"SEEN": "%tdDD/NN/CCYY"}}, READ),
        ("por", {}, READ),
        ("xport", {}, READ),
        ("xport", {"file_format_version": 5}, READ),
        ("sas7bdat", {}, READ),
    ],
)
def test_each_format_is_told_by_its_content(tmp_path, kind, options, expected):
    file = written(tmp_path, kind, **options)
    pd.testing.assert_frame_equal(read_table(file), expected)
    file.write_bytes(gzip.compress(file.read_bytes()))
    pd.testing.assert_frame_equal(read_table(file), expected)


@pytest.mark.parametrize("kind", ["sav", "dta", "sas7bdat"])
def test_a_file_cut_short_is_refused(tmp_path, kind):
    content = (file := written(tmp_path, kind, pd.concat([ROWS] * 200))).read_bytes()
    file.write_bytes(content[: len(content) // 2])
    with pytest.raises(UserError, match="damaged or cut short"):
        read_table(file)


def test_missing_codes_and_partial_labels(tmp_path):
    rows = pd.DataFrame({"age": [50.0, 61, 70, 0], "pain": [1.0, 2, 3, 4], "sex": [1.0, 2, 8, 9]})
    labels = {
        "age": {0: "Not known"},
        "pain": {1: "None", 4: "worst"},
        "sex": {1: "male", 2: "female", 9: "refused"},
    }
    ranges = {"sex": [{"lo": 8, "hi": 9}]}
    file = written(tmp_path, "sav", rows, variable_value_labels=labels, missing_ranges=ranges)
    expected = rows.assign(age=[50, 61, 70, NAN], sex=["male", "female", None, None])
    pd.testing.assert_frame_equal(read_table(file), expected)
    declared = read_table(file, numeric=["SEX"], verbatim=["pain"])
    assert declared.iloc[0].tolist() == [50, "None", 1]


def test_statas_tagged_missing_values_and_single_precision(tmp_path):
    file = written(tmp_path, "dta", pd.DataFrame({"x": [1, "a"]}), missing_user_values={"x": ["a"]})
    assert read_table(file)["x"].isna().tolist() == [False, True]
    pd.DataFrame({"x": np.float32([4.41, NAN])}).to_stata(file, write_index=False)
    assert read_table(file)["x"][0] == 4.41


@pytest.mark.parametrize("name", ["export", "formats"])
def test_a_sas_catalog_beside_the_file_gives_the_labels(tmp_path, monkeypatch, name):
    file = written(tmp_path, "sas7bdat", variable_format={"SEX": "SEXF"})
    (tmp_path / f"{name}.sas7bcat").touch()  # pyreadstat cannot write one
    catalog = None, SimpleNamespace(value_labels={"SEXF": SEX["SEX"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda _: catalog)
    pd.testing.assert_frame_equal(read_table(file), LABELLED)
