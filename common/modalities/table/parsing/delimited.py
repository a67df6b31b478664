"""CSV and its relatives: their encoding, separator and header."""

import codecs
import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from common.errors import UserError
from common.modalities.table.parsing.cells import (
    TEXT,
    Column,
    Table,
    check_size,
    spell,
)
from common.modalities.table.parsing.csv_blocks import BlockReader
from common.modalities.table.parsing.layout import HEAD_ROWS, find_header, matches

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATOR_LINE = re.compile(r'"?sep=([ -~\t])"?[,;\t ]*[\r\n]', re.IGNORECASE)
_NO_SEPARATOR = "\x1f"  # ASCII's unit separator, under which each line is one cell


def read_delimited(
    pieces: Iterator[bytes],
    expect: Collection[str],
    is_plain: Callable[[Column], bool] | None,
    *,
    only_start: bool = False,
) -> Table:
    """A column that `is_plain` in the first block is read as numbers, and never held as text."""
    start = next(pieces := transcode_to_utf8(pieces), b"")
    sample = start[:32_768].decode(errors="ignore").replace("\0", "")
    declared = _SEPARATOR_LINE.match(sample)
    separator = declared[1] if declared else _find_separator(sample, expect)
    reader = BlockReader(chain([start], pieces), separator)
    head: list[list[str]] = []
    for record in reader.peek_records(HEAD_ROWS):
        check_size(columns=len(record) - 1)  # one may be a trailing separator
        head.append([] if declared and not head else [spell(cell) for cell in record])
    header = find_header(head, expect)
    names = {str(at): name for at, name in enumerate(_fitted(head[header], head[header + 1 :]))}
    reader.skip_records(header + 1)

    types, numbers = dict.fromkeys(names, TEXT), {}
    if is_plain and separator not in (";", _NO_SEPARATOR):  # with these, 1.234 is ambiguous
        cells, rows = reader.read_block(types, consume=False)
        numbers = {at: array("d") for at in names if is_plain(Column(names[at], rows, cells[at]))}
        types |= dict.fromkeys(numbers, pa.float64())
    texts, row_numbers = list[pa.Table](), []
    while not texts or (not only_start and reader.fill_buffer()):
        cells, rows = reader.read_block(types)
        check_size(rows=int(rows.max(initial=0)) - header - 1)
        for at, values in numbers.items():
            values.frombytes(cells[at].to_numpy().tobytes())
        texts.append(cells.drop_columns(list(numbers)))
        row_numbers.append(rows)
    cells, rows = pa.concat_tables(texts), np.concatenate(row_numbers)
    packed = {at: pa.chunked_array([np.frombuffer(values)]) for at, values in numbers.items()}
    columns = [
        Column.from_arrow(names[at], rows, (packed if at in packed else cells)[at]) for at in names
    ]
    return Table(columns, separator, padded=True)


def transcode_to_utf8(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The first piece that is not ASCII tells the encoding. It may lie deep in the file."""
    import chardet

    detect = partial(chardet.detect, include_encodings=_ENCODINGS)
    for piece in pieces:
        plain = piece.isascii() and b"\0" not in piece  # much quicker than chardet
        encoding = "ascii" if plain else detect(piece, max_bytes=len(piece))["encoding"]
        if encoding is None:
            raise UserError("is not a table. Give a CSV, Parquet, xlsx, SPSS, SAS or Stata file.")
        if encoding == "ascii":
            yield piece
        else:
            yield from map(str.encode, codecs.iterdecode(chain([piece], pieces), encoding))


def _find_separator(sample: str, expect: Collection[str]) -> str:
    """Return the separator that exposes most of the expected names, then the most consistent one.

    If the header is one expected name alone, the file has one column and no separator: a comma or
    a semicolon in a later line is part of its value.
    """
    lines = list(islice(filter(str.strip, sample.splitlines()), 40))

    def score_separator(separator: str) -> tuple[int, bool, int, int]:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        alike, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
        match_count, splits_header = max(
            ((found, len(row) > 1) for row in rows if (found := matches(row, expect))),
            default=(0, False),
        )
        return match_count, splits_header, alike, width

    scores = {separator: score_separator(separator) for separator in ",;\t|"}
    best = max(scores, key=scores.__getitem__)
    return _NO_SEPARATOR if len(expect) == 1 and scores[best][:2] == (1, False) else best


def _fitted(names: list[str], body: list[list[str]]) -> list[str]:
    """The header at the width of the rows, where the two differ only by trailing separators."""
    body = [record for record in body if any(record)]
    widths = Counter(map(len, [names, *body, *body]))  # the rows outvote the header
    width = widths.most_common(1)[0][0]
    if any(any(record[min(width, len(names)) :]) for record in [names, *body]):
        return names
    return (names + [""] * width)[:width]
