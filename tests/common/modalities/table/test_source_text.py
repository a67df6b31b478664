import gzip
from decimal import Decimal

import pandas as pd
import pyreadstat
import pytest

from common.errors import UserError
from common.modalities import load_dataset
from common.modalities.table.parsing import files
from common.modalities.table.parsing.source_text import SourceText
from common.study import Study

STUDY = Study(label="outcome", id="id")
ROWS = pd.DataFrame(
    {
        "id": [f"p{index}" for index in range(1_200)],
        "crp": ["<5" if index % 7 == 0 else str(index % 90) for index in range(1_200)],
        "cost": [f"${3_000 + index:,}.50" for index in range(1_200)],
        "code": [f"{index}.10" for index in range(1_200)],
        "note": [f'line "{index}"\nnext, line' for index in range(1_200)],
        "outcome": ["ill", "well"] * 600,
    }
)


def read_shown_cells(file, step=13):
    """The text of every `step`-th row of the dataset, indexed by the row's parsed id."""
    data = load_dataset(file, STUDY, guessing=False)
    text = SourceText(data.origin, file.parent)
    shown = [text.get_cells(int(index)) for index in data.places[::step]]
    return pd.DataFrame(shown, data["id"][::step].tolist())


def write_untidy_csv(file):
    """With a title, a row of units and blank rows, none of which is a record."""
    units = pd.DataFrame([["", "mg/l", "usd", "", "", ""]], columns=ROWS.columns)
    top = pd.concat([units, ROWS[:500]]).to_csv(index=False)
    bottom = ROWS[500:].to_csv(index=False, header=False)
    file.write_text(f"Export of 2024\n\n{top}\n,,,,,\n{bottom}")


WRITERS = {
    "a.csv": lambda file: ROWS.to_csv(file, index=False),
    "untidy.csv": write_untidy_csv,
    "utf16.tsv": lambda file: ROWS.to_csv(file, index=False, sep="\t", encoding="utf-16"),
    "a.csv.gz": lambda file: file.write_bytes(gzip.compress(ROWS.to_csv().encode())),
    "a.xlsx": lambda file: ROWS.to_excel(file, index=False, startrow=2),
    "a.parquet": lambda file: ROWS.to_parquet(file, row_group_size=500),
    "a.sav": lambda file: pyreadstat.write_sav(ROWS, file),
    "a.dta": lambda file: pyreadstat.write_dta(ROWS, file),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_row_gets_the_text_of_its_record(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "PIECE_BYTES", 9_000)
    monkeypatch.setattr(files, "LARGE_BYTES", 0)  # so that numbers are parsed without their text
    WRITERS[name](tmp_path / name)
    shown = read_shown_cells(tmp_path / name)
    expected = ROWS.set_index("id", drop=False).loc[shown.index]
    assert shown[ROWS.columns].to_numpy().tolist() == expected.to_numpy().tolist()
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_stored_numbers_have_the_digits_of_their_type(tmp_path):
    rows = ROWS[:20].assign(price=Decimal("3585.50"), dose=0.1, total=0.1 + 0.2, count=2**60 + 1)
    rows.astype({"dose": "float32"}).assign(gap=float("nan")).to_parquet(tmp_path / "a.parquet")
    shown = read_shown_cells(tmp_path / "a.parquet").iloc[0]
    assert shown["price":].tolist() == ["3585.50", "0.1", "0.3", str(2**60 + 1), ""]


def test_a_code_for_unknown_shows_its_value_label(tmp_path):
    rows = ROWS[:20].assign(age=[99.0, *range(30, 49)])
    pyreadstat.write_sav(rows, tmp_path / "a.sav", variable_value_labels={"age": {99: "Unknown"}})
    ages = read_shown_cells(tmp_path / "a.sav", 1)["age"]
    assert (ages["p0"], ages["p1"]) == ("Unknown", "30")


def test_another_version_of_the_file_is_never_shown(tmp_path):
    ROWS.to_csv(file := tmp_path / "a.csv", index=False)
    data = load_dataset(file, STUDY, guessing=False)
    text = SourceText(data.origin, tmp_path)
    ROWS[:0:-1].to_csv(file, index=False)
    assert text.get_cells(0)["id"] == "p0"
    with pytest.raises(UserError, match="has changed"):
        SourceText(data.origin, tmp_path)
