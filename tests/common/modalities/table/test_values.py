"""The type and the values that each column gets."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from common.errors import UserError
from common.modalities.table.parsing.tables import as_flags, read_table

NAN = np.nan


def read(cells, **options):
    return read_table(pd.DataFrame({"x": cells}), **options)["x"]


def assert_holds(column, values, dtype):
    pd.testing.assert_series_equal(column, pd.Series(values, dtype=dtype), check_names=False)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([".7", " 1e3 ", "+2", "?"], [0.7, 1000, 2, NAN]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "0,500"], [1.234, 0.5]),
        (["1,234", "1,234.5", "12,34,567"], [1234, 1234.5, 1234567]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1\u202f234,5", "1'234"], [1234.5, 1234]),
        (["−1", "(2.5)", "3-", "４"], [-1, -2.5, -3, 4]),
        (["$1,200.50", "-$3", "4"], [1200.5, -3, 4]),
        (["12.5%", "7 %"], [0.125, 0.07]),
        (["1", "None", "-", ".", "#DIV/0!", "n.a."], [1, *[NAN] * 5]),
        (["", "NA"], [NAN, NAN]),
        (["<0.1", "> 200", "≤5", ">=-2", "0.1"], [0.1, 200, 5, -2, 0.1]),
        (["<0,1", "2,5"], [0.1, 2.5]),
        (["1", "UNK", "Not done", "ASKU", "don't know", "N/K"], [1, *[NAN] * 5]),
        (["07", "12", "00"], [7, 12, 0]),
        (["072.5", "101.0"], [72.5, 101]),
        ([f"{age:03}" for age in range(18, 70)], range(18, 70)),
    ],
)
def test_numbers(cells, values):
    assert_holds(read(cells), values, "float64")


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        *[
            (text, "2024-01-31")
            for text in (
                "31/01/2024",
                "1/31/24",
                "31.01.2024",
                "2024/1/31",
                "31-Jan-24",
                "31JAN2024",
                "Wed, January 31st, 2024",
            )
        ],
        ("2024-01-31T00:30:15.250+01:00", "2024-01-30 23:30:15"),
        ("1/31/2024 12:05 AM", "2024-01-31 00:05"),
        ("31 Jan 2024 1:05 pm", "2024-01-31 13:05"),
        ("31/01/55", "1955-01-31"),
        ("2999-11-30", "2999-11-30"),
        ("03/03/2024", "2024-03-03"),
    ],
)
def test_dates(text, moment):
    assert_holds(read([text, "-"]), [moment, None], "datetime64[s]")


@pytest.mark.parametrize(
    "cells",
    [
        *(["None", "-"], ["Na", "K"], ["yes", "no"], ["0", "1", "2+", "2+"], ["18-25", "26-35"]),
        *(["<30", ">30"], [">7", ">8", "Norm"], ["0", "1", "2", ">2"]),
        *(["042", "0042", "117"], ["1", "01", "2"], ["02139", "94110"], ["008.45", "250", "401.9"]),
        [*map(str, range(13_850, 13_870)), "PC 43268"],
        [*map(str, range(400, 420)), "250.83", "V27", "V57", "E909"],
        ["22423", "85099", "47566", "84879", "85123A"],
        ["1", "2", "4", "1", "3a"],
    ],
)
def test_words_and_codes_stay_text(cells):
    assert_holds(read(cells), cells, "str")


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["5", "1,234"], {}, "row 2, column 'x': '1,234' .* --set decimal=,"),
        (["01/02/2024"], {}, "'01/02/2024' .* --set dates=day-first"),
        (["13/01/2024", "01/13/2024", "01/02/2024"], {}, "row 3"),
        (["1", "2", "high"], {}, "row 3, column 'x': 'high' .* --set categorical=x or --ignore x"),
        ([*map(str, range(9)), *["low"] * 20], {}, "row 10, column 'x': 'low' .* `missing`"),
        (["45", "61", "38", "52", "O5"], {}, "'O5' is not a number"),
        (["120", "130", "140", "125", "135mg"], {}, "'135mg' is not a number"),
        (["1", "2", "3", "4", "not detected"], {}, "'not detected' is not a number"),
        (["$1", "$2", "€3"], {}, "'€3' is not a number"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], {}, "'2024-02-30' is not a date"),
        (["1", "-inf"], {}, "row 2, .* is infinite"),
        ([1.0, np.inf], {}, "row 2, .* is infinite"),
        (["high"], {"numeric": ["x"]}, "'high' is not a number"),
        (["soon"], {"dated": ["x"]}, "'soon' is not a date"),
        ([2024], {"dated": ["x"]}, "'2024' is not a date"),
    ],
)
def test_doubt_is_an_error(cells, options, message):
    with pytest.raises(UserError, match=f"The data frame: .*{message}"):
        read(cells, **options)


def test_a_setting_settles_only_what_the_column_leaves_open():
    assert read(["1,234"], decimal=",")[0] == 1.234
    assert read(["1,234"], decimal=".")[0] == 1234
    assert read(["1.234"], decimal=",")[0] == 1234
    assert read(["1.234", "0.5"], decimal=",")[0] == 1.234
    assert read(["01/02/2024"], dates="day-first")[0] == pd.Timestamp("2024-02-01")
    assert read(["01/02/2024"], dates="month-first")[0] == pd.Timestamp("2024-01-02")


@pytest.mark.parametrize(
    ("row", "value"),
    [
        ("1.234;2,5", 1234),
        ("1,234;2,5", 1.234),
        ("1,234;2.5", 1234),
        ("1.234;2.5", 1.234),
        ('1.234,"2,5"', 1.234),
        ('1.234,"2.000,5"', 1234),
        ("01/02/2024;13/02/2024", pd.Timestamp("2024-02-01")),
    ],
)
def test_another_column_settles_the_matter(tmp_path, row, value):
    path = tmp_path / "data.csv"
    path.write_text(f"a{';' if ';' in row else ','}b\n{row}\n")
    assert read_table(path)["a"][0] == value


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        (["007", " 1234567890123456789 ", "N/A"], ["007", "1234567890123456789", None]),
        (["None", "-", "?"], ["None", "-", None]),
        ([1.0, 2.5, NAN], ["1", "2.5", None]),
        (pd.array([1234567890123456789, None]), ["1234567890123456789", None]),
        ([True, False], ["true", "false"]),
        ([Decimal("1.50"), Decimal("100")], ["1.5", "100"]),
        (pd.to_datetime(["2024-01-31"]), ["2024-01-31"]),
        ([None, None], [None, None]),
    ],
)
def test_verbatim_columns_hold_clean_text(tmp_path, cells, text):
    frame = pd.DataFrame({"x": cells})
    frame.to_parquet(path := tmp_path / "data.parquet")
    for source in (frame, path):
        assert_holds(read_table(source, verbatim=["X", "absent"])["x"], text, "str")


def test_declared_types_hold_even_for_one_row():
    assert_holds(read(["Yes", "n", "2", "-"], numeric=["x"]), [1, 0, 2, NAN], "float64")
    assert_holds(read(["042", "0042", "<5"], numeric=["x"]), [42, 42, 5], "float64")
    assert_holds(read([True], numeric=["x"]), [1], "float64")
    for cell in (45322.5, "45322,5", "2024-01-31 12:00"):
        assert_holds(read([cell], dated=["x"]), ["2024-01-31 12:00"], "datetime64[s]")
    assert_holds(read([20240131], dated=["x"]), ["2024-01-31"], "datetime64[s]")
    assert_holds(read([None], dated=["x"]), [None], "datetime64[s]")


def test_a_frame_is_typed_like_a_file_and_left_alone():
    frame = pd.DataFrame(
        {
            0: pd.array([1, None], "Int64"),
            "single": np.array([0.1, 2], "float32"),
            " ward ": pd.Categorical(["ICU ", None]),
            "flag": pd.array([True, None], "boolean"),
            "mixed": [1.5, "2"],
            "day": [date(2024, 1, 31), None],
            "zoned": pd.to_datetime(["2024-07-01 02:00", None]).tz_localize("Europe/Berlin"),
        },
        index=[9, 9],
    )
    before = frame.copy()
    table = read_table(frame)
    expected = {
        "0": [1, NAN],
        "single": [0.1, 2],
        "ward": ["ICU", None],
        "flag": ["true", None],
        "mixed": [1.5, 2],
        "day": np.array(["2024-01-31", "NaT"], "datetime64[s]"),
        "zoned": np.array(["2024-07-01", "NaT"], "datetime64[s]"),
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected), check_exact=True)
    pd.testing.assert_frame_equal(read_table(table), table)
    pd.testing.assert_frame_equal(frame, before)


def test_flags():
    assert_holds(as_flags(pd.Series(["Yes", "false", None])), [1, 0, NAN], "float64")
    assert as_flags(pd.Series(["yes", "maybe"])) is None
