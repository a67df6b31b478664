"""A large file, whose numbers are never held as text, is read as a small one would be."""

import gzip

import pandas as pd
import pytest

from common.errors import UserError
from common.modalities.table.parsing import files
from common.modalities.table.parsing.tables import read_table
from tests.support import patients

CLEAN = patients(300).assign(code="007", seen="2024-01-31").to_csv(index=False)
LATE = CLEAN.splitlines()[250]


def late(row):
    return CLEAN.replace(LATE, row)


FILES = {
    "clean": (CLEAN, True),
    "no last line end": (CLEAN.strip(), True),
    "a mark, and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), True),
    "missing values": (late("?,NA,,,ill,007,2024-01-31"), True),
    "an empty row": (late(",,,,,,"), False),
    "a row of missing numbers": (late("NA,NA,NA,,,,"), False),
    "thousands": ("a,b,outcome,code\n" + '12.5,"1,234",ill,7\n' * 300, False),
    "two decimal marks": ("a,b,outcome,code\n" + '1.250,"1.234,5",ill,7\n' * 300, False),
    "quotes": (late('50,3,40,"ICU, east",ill,007,2024-01-31'), True),
    "infinity": (late("inf,3,40,ICU,ill,007,2024-01-31"), True),
    "a word among numbers": (late("old,3,40,ICU,ill,007,2024-01-31"), False),
    "a percentage": (late("50%,3,40,ICU,ill,007,2024-01-31"), False),
    "a short row": (late("50,3"), True),
    "a loose quote": (late('50,3,40, "ICU",ill,007,2024-01-31'), True),
    "an open quote": (late('50,3,40,ICU,ill,007,"2024-01-31'), True),
    "a line break": (late('50,3,40,"ICU\neast",ill,007,2024-01-31'), True),
    "a title": ("Patients\n" + CLEAN, True),
    "empty lines and old line ends": (late("\n").replace("\n", "\r"), True),
    "a sentinel": (late("-999,3,40,ICU,ill,007,2024-01-31"), True),
    "semicolons": (CLEAN.replace(",", ";").replace(".", ","), True),
}


def outcome(file):
    try:
        return read_table(file, expect=["outcome"], verbatim=["outcome", "code"])
    except UserError as error:
        return str(error)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", FILES)
def test_both_paths_agree(tmp_path, monkeypatch, name, pack):
    (text, quick), file, reads = FILES[name], tmp_path / "data.csv", []
    file.write_bytes(pack(text.encode()))
    expected, general = outcome(file), files.read_delimited
    monkeypatch.setattr(files, "LARGE_BYTES", 0)
    monkeypatch.setattr(files, "PIECE_BYTES", 2_000)
    monkeypatch.setattr(
        files, "read_delimited", lambda *a, **k: reads.append(1) or general(*a, **k)
    )
    if isinstance(expected, str):
        assert outcome(file) == expected
    else:
        pd.testing.assert_frame_equal(outcome(file), expected)
    assert len(reads) == (1 if quick else 2)


def test_a_large_file_that_swells_too_far_is_refused(tmp_path, monkeypatch):
    (file := tmp_path / "data.csv.gz").write_bytes(
        gzip.compress(b"a,outcome,code\n" + b"1,2,3\n" * 10**5)
    )
    monkeypatch.setattr(files, "LARGE_BYTES", 0)
    monkeypatch.setattr(files, "_HARMLESS_BYTES", 0)
    assert "unpacks to over 200 times its size" in outcome(file)
