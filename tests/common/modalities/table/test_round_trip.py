"""A table written with many quirks at once reads back as it was."""

import csv
import io
from datetime import date

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from common.modalities.table.parsing.tables import read_table

NAMES = ["id", "amount", "seen", "note"]
NOTES = ["None", "Zürich", 'said "ok", left', "pain; mild", "a|b", "two\nlines", "C:\\"]
# This record leaves no doubt about the decimal mark or the order of day and month.
TELLING = (-1234.5, date(2024, 1, 31), "Café")

records = st.tuples(
    st.none() | st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    st.none() | st.dates(date(1905, 1, 1), date(2098, 1, 1)),
    st.none() | st.sampled_from(NOTES),
)
quirks = st.fixed_dictionaries(
    {
        name: st.sampled_from(options)
        for name, options in {
            "separator": ",;\t|",
            "marks": [".", ",", ".,", ",.", ", ", ".'"],
            "date": ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"],
            "missing": ["", "?", "NA", "null", "#N/A"],
            "encoding": ["utf-8", "utf-8-sig", "utf-16", "cp1252"],
            "line end": ["\n", "\r\n"],
            "quoting": [csv.QUOTE_MINIMAL, csv.QUOTE_ALL],
            "above": [[], [["Report"], []], [["Ward report", "", "", ""], ["Rows:", "12", "", ""]]],
            "below": [[], [[]], [[""] * 4]],
            "trailing": [[], [""]],
            "space": ["", " "],
            "expect": [[], ["ID"]],
        }.items()
    }
)


def written(rows, quirk):
    decimal, grouping = quirk["marks"][0], quirk["marks"][1:]
    marks = str.maketrans({".": decimal, ",": grouping})
    lines = [NAMES]
    for number, (amount, seen, note) in enumerate(rows):
        amount = None if amount is None else f"{amount:,.2f}".translate(marks)
        lines.append([f"{number:03}", amount, seen and seen.strftime(quirk["date"]), note])
    lines = [
        [quirk["space"] + (cell or quirk["missing"]) for cell in line] + quirk["trailing"]
        for line in lines
    ]
    csv.writer(
        text := io.StringIO(),
        delimiter=quirk["separator"],
        lineterminator=quirk["line end"],
        quoting=quirk["quoting"],
    ).writerows(quirk["above"] + lines + quirk["below"])
    return text.getvalue().encode(quirk["encoding"])


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.lists(records, max_size=8), quirks)
def test_quirks_combine(tmp_path_factory, rows, quirk):
    rows = [*rows, TELLING]
    path = tmp_path_factory.getbasetemp() / "quirks.csv"
    path.write_bytes(written(rows, quirk))
    amounts, days, notes = zip(*rows, strict=True)
    expected = {
        "id": [f"{number:03}" for number in range(len(rows))],
        "amount": np.array(amounts, "float64"),
        "seen": np.array(days, "datetime64[s]"),
        "note": notes,
    }
    table = read_table(path, expect=quirk["expect"], verbatim=["id"])
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected), check_exact=True)
