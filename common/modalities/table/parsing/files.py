"""From a path to a table of cells, whatever the format and packing."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from common.errors import UserError
from common.modalities.table.parsing.cells import TEXT, Column, Table, check_size
from common.modalities.table.parsing.csv_blocks import BlockReader
from common.modalities.table.parsing.declared import Declared
from common.modalities.table.parsing.delimited import read_delimited, transcode_to_utf8
from common.modalities.table.parsing.layout import without_blank_rows
from common.modalities.table.parsing.numbers import plain_numbers
from common.modalities.table.parsing.statistical import read_statistical, statistical_format
from common.modalities.table.parsing.typed_sources import (
    read_parquet,
    read_parquet_chunks,
    read_workbook,
)
from common.study.names import column_key

_SIGNATURES = {"gzip": b"\x1f\x8b", "bz2": rb"BZh\d1AY&SY"}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_ZIP = b"PK\x03\x04"
# Real tables shrink some tenfold. A file that swells far more is refused before it fills memory.
_MAX_SWELLING = 200
_HARMLESS_BYTES = 64 * 2**20
PIECE_BYTES = 2**22
LARGE_BYTES = 32 * 2**20
_NUMBER_WITH_COMMA = r"^[^\pL]*,\d[^\pL]*([eE][+-]?\d+)?$"
_FAULTS = (
    NotImplementedError,
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


def read_file(path: Path, declared: Declared, *, only_start: bool = False) -> Table:
    """The format is told by the content, since exports often carry the wrong extension."""
    try:
        with path.open("rb") as file:
            if file.read(4) == b"PAR1":
                return read_parquet(path, only_start=only_start)
        start = next(pieces := _pieces(path), b"")
        whole = chain([start], pieces)
        if start.startswith(b"PAR1"):
            return read_parquet(b"".join(whole), only_start=only_start)
        if start.startswith((_ZIP, _OLD_WORKBOOK)):
            return read_workbook(b"".join(whole), declared.expect, only_start=only_start)
        if kind := statistical_format(start):
            return read_statistical(b"".join(whole), kind, path, declared)
        large = path.stat().st_size > LARGE_BYTES and declared.decimal != ","
        table = _with_numbers_packed(path, declared) if large and not only_start else None
        return table or read_delimited(whole, declared.expect, None, only_start=only_start)
    except UnicodeError as error:
        raise UserError(f"is not readable text ({error}). Save it as CSV UTF-8.") from error
    except _FAULTS as error:
        if reason := getattr(error, "strerror", None):
            raise UserError(f"cannot be read: {reason}.") from error
        raise UserError(f"is damaged or cut short ({error}). Copy or export it again.") from error


def read_in_chunks(path: Path, expect: Collection[str]) -> Iterator[Table]:
    """The rows of a file that `read_file` accepts, in order, with all their text and value labels.

    CSV and Parquet files, which may be large, are never in memory whole.
    """
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        yield from read_parquet_chunks(path)
        return
    head = read_file(path, Declared(expect=expect), only_start=True)
    names = [column.name for column in head.columns]
    if head.separator is None:
        yield read_file(path, Declared(expect=expect, verbatim=names))
        return
    reader = BlockReader(transcode_to_utf8(_pieces(path)), head.separator)
    reader.skip_records(len(reader.peek_records(head.columns[0].rows[0] - 1)))
    types = {str(index): TEXT for index in range(len(names))}
    while reader.fill_buffer():
        cells, rows = reader.read_block(types)
        yield Table([Column(name, rows, cells[index]) for index, name in enumerate(names)])


def _with_numbers_packed(path: Path, declared: Declared) -> Table | None:
    """A large file in a fraction of the memory, or `None` if its numbers' text is needed."""
    as_text = set(map(column_key, [*declared.verbatim, *declared.ignore, *declared.dated]))

    def is_plain(column: Column) -> bool:
        return column_key(column.name) not in as_text and plain_numbers(column) is not None

    try:
        table = read_delimited(_pieces(path), declared.expect, is_plain)
    except pa.ArrowInvalid:
        return None
    if all(column.stored is None for column in table.columns):
        return table
    # With that text gone, a row of NA looks blank, and 12.5 says nothing of decimal marks.
    texts = [c for c in table.columns if c.stored is None and column_key(c.name) not in as_text]
    in_doubt = without_blank_rows(table.columns) is not table.columns or any(
        column.holds(_NUMBER_WITH_COMMA).any() for column in texts
    )
    return None if in_doubt else table


def _unpacked(file: io.BufferedReader, allowance: int) -> IO[bytes]:
    start = file.peek()
    for codec, signature in _SIGNATURES.items():
        if re.match(signature, start):
            return cast("IO[bytes]", pa.CompressedInputStream(file, codec))
    if start.startswith(b"\xfd7zXZ"):
        return lzma.open(file)
    if not start.startswith(_ZIP):
        return file
    archive = zipfile.ZipFile(file)
    _check_bytes(sum(member.file_size for member in archive.infolist()), allowance)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        file.seek(0)
        return file
    names = [
        name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name
    ]
    if len(names) != 1:
        raise UserError(f"holds {len(names)} files. Unpack it and name the one with the table.")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise UserError(f"cannot be unpacked ({error}). Unpack it first.") from error


def _pieces(path: Path) -> Iterator[bytes]:
    check_size(size=path.stat().st_size)
    allowance, size = max(_HARMLESS_BYTES, path.stat().st_size * _MAX_SWELLING), 0
    with path.open("rb") as file:
        stream = _unpacked(file, allowance)
        while piece := stream.read(PIECE_BYTES):
            _check_bytes(size := size + len(piece), allowance)
            yield piece


def _check_bytes(size: int, allowance: int) -> None:
    check_size(size=size)
    if size > allowance:
        raise UserError(
            f"unpacks to over {_MAX_SWELLING} times its size. If it is a table, unpack it first."
        )
