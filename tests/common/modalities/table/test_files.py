"""Formats, packing, encodings and layouts that must read alike, and files that must be refused."""

import bz2
import gzip
import io
import lzma
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from common import limits
from common.errors import UserError
from common.modalities.table.parsing.declared import Declared
from common.modalities.table.parsing.delimited import read_delimited
from common.modalities.table.parsing.tables import read as reading_of
from common.modalities.table.parsing.tables import read_table

CLEAN = "dose,ward,seen\n1.5,Zürich,2024-01-31\n-20,None,\n,ICU,2024-02-01\n"
SHEET = [
    ["dose", "ward", "seen"],
    [1.5, "Zürich", date(2024, 1, 31)],
    [-20, "None", None],
    ["n/a", "ICU", "2024-02-01"],
]
TABLE = pd.DataFrame(
    {
        "dose": [1.5, -20, np.nan],
        "ward": ["Zürich", "None", "ICU"],
        "seen": np.array(["2024-01-31", "NaT", "2024-02-01"], "datetime64[s]"),
    }
)


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "export.dat"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


ALIKE = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"in/data.csv": CLEAN, "__MACOSX/._data.csv": "x"}),
    "parquet": TABLE.to_parquet(),
    "parquet with an index": TABLE.set_axis([7, 3, 5]).to_parquet(),
    "xlsx": workbook(data=SHEET),
    "xlsx after notes": workbook(notes=[["Read me"], ["dose", "in mg"]], data=SHEET),
    "xlsx offset": workbook(data=[["Report"], [], *([None, *row] for row in SHEET)]),
    **{name: CLEAN.encode(name) for name in ("cp1252", "utf-16", "utf-16-le", "utf-8-sig")},
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in (";", "\t", "|", " , ")},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n \n")},
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Doses, by ward\n\n" + CLEAN,
    "padded details": "Ward report,,\nExported:,2024-03-01,\nRows:,3,\n,,\n" + CLEAN + ",,\n",
    "group names": "Drug,Stay,\n" + CLEAN,
    "header alone has a trailing separator": CLEAN.replace("seen", "seen,"),
    "rows alone have one": CLEAN.replace("\n", ",\n").replace("seen,", "seen"),
    "space before a quote": CLEAN.replace(",ICU", ', "ICU"'),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "NUL padding": CLEAN.replace("ICU", "ICU\0\0"),
    "no last line end": CLEAN.rstrip(),
}


@pytest.mark.parametrize("expect", [[], ["WARD"]])
@pytest.mark.parametrize("form", ALIKE)
def test_every_form_gives_the_same_table(read, form, expect):
    pd.testing.assert_frame_equal(read(ALIKE[form], expect=expect), TABLE)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(read, encoding):
    text = "n,ward\n" + "1,ICU\n" * 60_000 + "2,Café\n"
    assert read(text.encode(encoding))["ward"].iloc[-1] == "Café"


def test_quoted_text_keeps_breaks_quotes_and_backslashes(read):
    table = read('text,n\n"a\\",1\n"say ""hi"",\nthen go",2\n5" nail,3\n')
    assert table["text"].tolist() == ["a\\", 'say "hi",\nthen go', '5" nail']


def test_a_line_break_in_a_cell_survives_at_the_edge_of_a_block(read):
    cell = "x" * 60 + "\n9," + "y" * 60
    table = read("n,text\n" + "1,a\n" * (2**18 - 20) + f'2,"{cell}"\n3,b\n')
    assert table["text"].tolist()[-3:] == ["a", cell, "b"]


def test_expected_columns_pick_the_header_the_separator_and_the_sheet(read):
    assert read("Site,Bern\nage,label\n50,a\n", expect=["label"]).shape == (1, 2)
    assert list(read("n;who\na|b|c;Doe, John, Jr\n", expect=["n"])) == ["n", "who"]
    book = workbook(codes=[["code", "meaning"]] * 20, data=SHEET)
    pd.testing.assert_frame_equal(read(book, expect=["dose"]), TABLE)


def test_export_details_may_be_as_wide_as_the_table(read):
    assert list(read("Site:,Bern\n\nage,sex\n50,f\n")) == ["age", "sex"]


def test_an_unnamed_column_is_kept_only_with_values(read):
    assert list(read(",ward,,sex\nx,ICU,,f\ny,ER,,m\n")) == ["Unnamed: 0", "ward", "sex"]


def test_a_stored_number_is_safe_from_the_decimal_commas_around_it(read):
    assert read(workbook(data=[["x"], [1.234], ["2,5"]]))["x"].tolist() == [1.234, 2.5]


RECORDS = ["a,1,10.5,f", "b,2,25,m", "c,4,30,f"]
NON_RECORDS = {
    "units": [",[kg],[m],", "--,--,--,--", ",kg,m,", "-,,mmol/L,n/a", "text,integer,decimal,code"],
    "totals": [
        "Total,7,65.5,",
        ",7,65.5,",
        "Mean,2.3,21.8,",
        ",TOTAL:,65.5,",
        "Sum,7,65.5,all",
        ",2.3,21.8,Mean",
        ",Max,30,",
    ],
}


@pytest.mark.parametrize(
    ("content", "line"),
    [(content, each) for content in NON_RECORDS for each in NON_RECORDS[content]],
)
def test_units_and_totals_are_passed_over_with_a_notice(read, tmp_path, content, line):
    clean = read("\n".join(["ward,n,cost,sex", *RECORDS]))
    lines, row = ([line, *RECORDS], 2) if content == "units" else ([*RECORDS, line], 5)
    pd.testing.assert_frame_equal(read("\n".join(["ward,n,cost,sex", *lines])), clean)
    [notice] = reading_of(tmp_path / "export.dat", Declared()).notices
    assert f"row {row}, which holds {content}" in notice


def test_several_summaries_may_follow_one_another(read):
    lines = ["ward,n,cost,sex", *RECORDS * 8, "", "Total,56,524,", "Mean,2.3,21.8,", "SD,1.2,8,"]
    assert len(read("\n".join(lines))) == 24


@pytest.mark.parametrize(
    "text",
    [
        "kind,age\nPartial,60\nPartial,70\nTotal,65\n",
        "lab,dose\n<0.1,>200\n1,2\n3,4\n",
        "lab,dose\nUNK,n/a\n1,2\n3,4\n",
        "share,unit\n5%,kg\n1%,m\n3%,l\n",
    ],
)
def test_a_record_that_looks_like_none_is_kept(read, text):
    assert len(read(text)) == 3


REFUSED = {
    "is empty": [b"", "\n ,\n", workbook(data=[])],
    "a header but no rows": ["a,b", "a,b\n", "a,b\n,\n", TABLE[:0].to_parquet()],
    "is not a table": [bytes(range(256)) * 9, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(50)],
    "damaged or cut short": [
        ALIKE[form][:-9] for form in ("gzip", "bzip2", "xz", "zip", "parquet")
    ],
    "not a readable workbook": [zipped({"[Content_Types].xml": ""})],
    "holds 2 files": [zipped({"a.csv": CLEAN, "b.csv": CLEAN})],
    "row 3 has 3 cell": ["a,b\n1,2\n3,4,5\n6,7\n", "a,b\n1,x\n3,y,\n6,z\n"],
    "row 4 has 1 cell": ["a,b\n1,2\n\n3\n6,7\n"],
    "row 2 opens a quote": ['a,b\n1,"x\n2,y\n', 'a,b\n1,"x\n2,"y\n', 'a,b\n1,"x'],
    "row 202 opens a quote": ["a,b\n" + "1,x\n" * 200 + end for end in ('2,"y\n3,z\n', '2,"y')],
    "'Heart Rate' and 'heart_rate' share a name": ["Heart Rate,heart_rate\n1,2\n"],
    "row 1 holds values": ["63.0,1.5,a\n67.0,2.5,b\n"],
    "row 2 holds values": ["x\n1,5\n2,5\n"],
    "row 3 holds the header again": ["a,b\nx,y\na,b\nu,v\n"],
    "row 2, column 'mass': 'heavy' is not a number": ["mass,sex\nheavy,f\n70,m\n80,m\n"],
    "row 5 holds a note": ["id,n\na,1\nb,2\n,\nSource: ward system,\n"],
}


@pytest.mark.parametrize(
    ("message", "content"),
    [(message, content) for message, contents in REFUSED.items() for content in contents],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_by_name(read, message, content):
    with pytest.raises(UserError, match=f"export.dat: .*{message}"):
        read(content)


def test_a_path_must_be_a_file(tmp_path):
    with pytest.raises(UserError, match=r"absent\.csv: cannot be read: No such file"):
        read_table(Path("absent.csv"))
    with pytest.raises(UserError, match="cannot be read"):
        read_table(tmp_path)


def test_a_missing_column_gets_a_suggestion(read):
    with pytest.raises(UserError, match=r"'wards'\. Did you mean 'ward'\? .* dose, ward, seen"):
        read("Report\n" + CLEAN, expect=["wards"])


@pytest.mark.parametrize("form", ["clean", "space before a quote", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("limit", "size"),
    [("MAX_ROWS", 3), ("MAX_COLUMNS", 3), ("MAX_CELL_CHARACTERS", 6)],
)
def test_limits_are_exact(read, monkeypatch, form, limit, size):
    monkeypatch.setattr(limits, limit, size)
    read(ALIKE[form])
    monkeypatch.setattr(limits, limit, size - 1)
    with pytest.raises(UserError, match=f"more than {size - 1} "):
        read(ALIKE[form])


def test_the_size_limit_counts_unpacked_bytes(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1_000)
    with pytest.raises(UserError, match="more than 1,000 bytes"):
        read(gzip.compress(b"a,b\n" * 500))


def test_a_decompression_bomb_is_refused_early(read):
    with pytest.raises(UserError, match="200 times its size"):
        read(gzip.compress(b"1,%b\n" % (b"x" * 2**22)) * 20)


@pytest.mark.parametrize("cell", [b"12.5,", b'"12.5",'])
def test_a_file_with_no_line_feed_is_refused_before_it_is_all_read(cell):
    pieces = iter([cell * 2**20] * 60)
    with pytest.raises(UserError, match="row 1 is over 32 MiB long"):
        read_delimited(pieces, [], None)
    assert len(list(pieces)) > 50


def test_an_ignored_column_is_no_reason_to_refuse(read):
    assert read(f"a,b\n1,{'x' * 200_000}\n2,inf\n", ignore=["B"])["b"].iloc[1] == "inf"


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("a,b\n1,2\n,\n3,4\n", [2, 3, 4]),
        ("Title\na,b\n\n1,2\n\n,\n \n3,4\n\n", [4, 6, 8]),
        ("a,b\n,\n1,2\n,\n", [2, 3]),
        ("a,b\n1,2\n,\n,\n", [2]),
        ("a\n1\n\n3\n\n", [2, 3, 4]),
        (workbook(data=[["a", "b"], [1, 2], [], [3, 4]]), [2, 3, 4]),
        (pd.DataFrame({"a": [1, None, None]}).to_parquet(), [1, 2, 3]),
    ],
    ids=range(7),
)
def test_a_record_with_nothing_measured_keeps_its_place(read, content, rows):
    assert read(content, every_record=True).index.tolist() == rows
