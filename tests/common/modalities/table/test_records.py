"""Training and prediction agree on which rows of a file are records."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedlantern
from common.modalities import load_dataset
from common.modalities.table.parsing.delimited import read_delimited
from common.modalities.table.parsing.tables import read_table
from tests.support import patients, small_study

HEADER, FIRST, SECOND = "age,lab,outcome", "50,4.5,ill", "61,5.25,well"
LAYOUTS = {
    "a trailing empty row": [HEADER, FIRST, SECOND, ",,"],
    "several": [HEADER, FIRST, SECOND, ",,", "", ",,"],
    "units": [HEADER, "years,mmol/L,", FIRST, SECOND],
    "dashes for units": [HEADER, "-,-,", FIRST, SECOND],
    "units below an empty row": [HEADER, ",,", "years,-,", FIRST, SECOND],
    "totals below an empty row": [HEADER, FIRST, SECOND, ",,", "Total,9.75,", ",,"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_rows_are_records_for_neither(tmp_path, layout):
    (file := tmp_path / "rows.csv").write_text("\n".join(LAYOUTS[layout]) + "\n")
    assert read_table(file, every_record=True)["age"].tolist() == [50, 61]
    assert sorted(load_dataset(file, small_study()).places) == [0, 1]


def test_a_dash_that_marks_missing_values_does_not_make_a_row_of_units(tmp_path):
    (file := tmp_path / "rows.csv").write_text("age,lab\n-,-\n50,-\n61,5.25\n70,4.5\n")
    assert len(read_table(file, every_record=True)) == 4


def test_evaluate_numbers_the_records_as_predict_does(tmp_path):
    run = fedlantern.simulate(patients(200), "outcome", out=tmp_path / "run", sites=2, rounds=1)
    rows = patients(60, seed=1).drop([3, 20]).reindex(range(61))
    rows.to_csv(file := tmp_path / "new.csv", index=False)
    fedlantern.evaluate(run.folder, file, out=tmp_path / "scores")
    scored, predicted = pd.read_csv(tmp_path / "scores/held-out.csv"), run.prediction_table(file)
    assert (len(scored), len(predicted)) == (58, 60)
    expected = predicted["p_ill"][scored["row"]].tolist()
    assert scored["p_ill"].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("title", ["", "Notes; exported today\n"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_one_text_column_may_hold_any_separator(tmp_path, delimiter, title):
    texts = ["cough; fever", "pale, tired", "a|b\tc", 'said "no"; left', "two\nlines", "5"] * 10
    texts.append("Average")
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(zip(["note", *texts]))
    (file := tmp_path / "notes.csv").write_text(title + text.getvalue(), newline="")
    table = read_table(file, expect=["note"], verbatim=["note"], every_record=True)
    assert table["note"].tolist() == texts


@given(
    st.lists(st.tuples(*[st.text('ab ,;"\n\r', max_size=6)] * 2), min_size=1, max_size=8),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 40),
)
def test_any_cells_survive_any_chunk_boundaries(records, quoting, chunk_size):
    csv.writer(text := io.StringIO(), quoting=quoting).writerows(records)
    body = text.getvalue().encode()
    chunks = [body[start : start + chunk_size] for start in range(0, len(body), chunk_size)]
    table = read_delimited(iter([b"x,y\n", *chunks]), ["x", "y"], None)
    cells = zip(*(column.text.to_pylist() for column in table.columns), strict=True)
    assert list(cells) == [(x.strip(), y.strip()) for x, y in records]
    assert table.columns[0].rows.tolist() == list(range(2, len(records) + 2))
