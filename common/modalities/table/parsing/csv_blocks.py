"""Splitting a stream of CSV bytes into records and cells.

Python's `csv` module defines the dialect. Arrow is far faster, and parses any block in which each
line is one complete record; other blocks are first rewritten by `csv` in canonical form.
"""

import csv
import io
from _csv import Reader
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from common.errors import UserError
from common.modalities.table.parsing.cells import MISSING, RowNumbers, spell

type ColumnTypes = Mapping[str, pa.DataType]

_MAX_RECORD_BYTES = 32 * 2**20

csv.field_size_limit(2**31 - 1)  # a long cell is refused later, once its column is known


class BlockReader:
    """Reads UTF-8 CSV from byte chunks, holding about one chunk at a time."""

    def __init__(self, chunks: Iterator[bytes], separator: str) -> None:
        self._chunks, self._separator = chunks, separator
        self._buffer, self._is_exhausted = b"", False
        self._row = 1  # the spreadsheet row number of the buffer's first record

    def peek_records(self, max_count: int) -> list[list[str]]:
        """Return up to `max_count` records of the current block, without consuming them."""
        while self.fill_buffer():
            if records := self._split_records(max_count)[0]:
                return records
            self._extend_buffer()
        return []

    def skip_records(self, count: int) -> None:
        """Consume `count` of the records that `peek_records` returned."""
        self._consume(count, self._split_records(count)[1])

    def fill_buffer(self) -> bool:
        """Buffer at least one whole line. Returns False at the end of the stream."""
        while not (self._find_block_end() or self._is_exhausted):
            self._extend_buffer()
        return bool(self._buffer)

    def read_block(
        self, types: ColumnTypes, *, consume: bool = True
    ) -> tuple[pa.Table, RowNumbers]:
        """Return the cells of the buffered records, and their spreadsheet row numbers.

        Args:
            types: The name and type of each column.
            consume: Whether to advance past these records.

        Raises:
            UserError: If a quote is not closed, or a record has another number of cells.
        """
        block = self._buffer[: self._find_block_end()]
        if (cells := self._parse_lines(block, types)) is not None:
            record_count, size, indices = len(cells), len(block), np.arange(len(cells))
        else:
            records, size = self._split_records()
            record_count = len(records)
            cells, indices = self._parse_records(records, types)
        rows = self._row + indices
        if consume:
            self._consume(record_count, size)
            self._extend_buffer()
        return cells, rows

    def _consume(self, record_count: int, size: int) -> None:
        self._row, self._buffer = self._row + record_count, self._buffer[size:]

    def _extend_buffer(self) -> None:
        """Called when the buffer holds no complete record."""
        if self._buffer and (self._is_exhausted or len(self._buffer) > _MAX_RECORD_BYTES):
            if self._find_block_end():
                raise self._build_quote_error(self._row, self._buffer)
            raise UserError(
                f"row {self._row} is over 32 MiB long. Give a table with a line for each row."
            )
        chunk = next(self._chunks, None)
        self._is_exhausted = chunk is None
        if chunk is not None:
            self._buffer += chunk
        elif self._buffer and not self._buffer.endswith(b"\n"):
            self._buffer += b"\n"

    def _find_block_end(self) -> int:
        """The offset after the last line ending. A final CR may be half of a CRLF."""
        line_feed = self._buffer.rfind(b"\n")
        return max(line_feed, self._buffer.rfind(b"\r", line_feed + 1, -1)) + 1

    def _split_records(self, max_count: int | None = None) -> tuple[list[list[str]], int]:
        """Return the complete records at the start of the buffer, and their size in bytes."""
        lines = self._buffer[: self._find_block_end()].splitlines(keepends=True)
        # An incomplete record runs on into the extra line.
        reader = self._create_reader([*lines, b"\n"], strict=False)
        records, start = list[list[str]](), 0
        for record in reader:
            if reader.line_num > len(lines) or len(records) == max_count:
                break
            if reader.line_num > start + 1:
                # A stray quote would swallow the lines up to the next one, in mid-cell.
                try:
                    next(self._create_reader(lines[start : reader.line_num], strict=True))
                except csv.Error:
                    raise self._build_quote_error(self._row + len(records), lines[start]) from None
            records.append(record)
            start = reader.line_num
        return records, sum(map(len, lines[:start]))

    def _create_reader(self, lines: list[bytes], *, strict: bool) -> Reader:
        texts = map(bytes.decode, lines)
        return csv.reader(texts, delimiter=self._separator, skipinitialspace=True, strict=strict)

    def _parse_lines(self, block: bytes, types: ColumnTypes) -> pa.Table | None:
        """Return None unless each line is a record that Arrow reads as `csv` would."""
        if b' "' in block:  # Arrow takes a quote after a space for text.
            return None
        line_count = block.count(b"\n")
        if b"\r" in block:
            line_count += block.count(b"\r") - block.count(b"\r\n")
        # A quote that the last line leaves open would swallow this extra record.
        sentinel = self._separator.join(['""'] * len(types)).encode()
        try:
            cells = self._parse_with_arrow(block + sentinel, types)
        except pa.ArrowInvalid:
            return None
        return cells[:line_count] if len(cells) == line_count + 1 else None

    def _parse_records(
        self, records: list[list[str]], types: ColumnTypes
    ) -> tuple[pa.Table, RowNumbers]:
        """Return the cells, and the indices of the records that are not empty lines."""
        writer = csv.writer(text := io.StringIO(), delimiter=self._separator)
        indices = []
        for index, record in enumerate(records):
            if len(cells := record or [""]) == len(types):
                writer.writerow(cells)
                indices.append(index)
            elif any(map(spell, cells)):
                raise UserError(
                    f"row {self._row + index} has {len(cells)} cell(s) where the table has "
                    f"{len(types)}: '{self._separator.join(cells)[:60]}'. Delete the row if it is "
                    f"a note, and put quotes around any value that holds {self._separator!r}."
                )
        if not indices:
            return pa.schema(types).empty_table(), np.arange(0)
        canonical = text.getvalue().encode()
        table = self._parse_with_arrow(canonical, types, block_size=len(canonical) + 1)
        return table, np.array(indices)

    def _parse_with_arrow(self, block: bytes, types: ColumnTypes, **options: object) -> pa.Table:
        return arrow_csv.read_csv(
            pa.py_buffer(block),
            arrow_csv.ReadOptions(column_names=list(types), **options),
            arrow_csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=types, null_values=list(MISSING)),
        )

    @staticmethod
    def _build_quote_error(row: int, record: bytes) -> UserError:
        start = record[:60].splitlines()[0].decode(errors="ignore").strip()
        return UserError(
            f"row {row} opens a quote and does not close it: '{start}'. Close or remove it."
        )
