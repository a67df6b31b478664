"""A table's cells as the source holds them, before any column is given a type."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from common import limits
from common.errors import UserError
from common.study.names import keys_among

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
RowNumbers = NDArray[np.int64]

TEXT = pa.large_string()
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\u200b\ufeff"
# Spelled out, not folded: "Na" is sodium and "Nan" is a name.
MISSING = {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaT", r"\N"}
MISSING |= {"NaN", "nan", "NAN", "null", "Null", "NULL"}
_NUMBER_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)


@dataclass(frozen=True, eq=False)
class Column:
    """Each cell is either in `raw` or, if the source stores it as a number, in `stored`."""

    name: str
    rows: RowNumbers  # as a spreadsheet would number them, for messages
    raw: pa.ChunkedArray
    stored: pa.ChunkedArray | None = None
    literal: Collection[str] = ()  # what would mean a missing value, and here does not

    @classmethod
    def from_arrow(cls, name: str, rows: RowNumbers, cells: pa.ChunkedArray) -> Self:
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if any(is_number(cells.type) for is_number in _NUMBER_TYPES):
            return cls(name, rows, _no_text(len(rows)), _exactly(cells))
        if pa.types.is_timestamp(cells.type):
            moments = cells.cast(pa.timestamp("s"), safe=False).cast(TEXT)
            cells = pc.replace_substring(moments, " 00:00:00", "")
        if cells.type not in (TEXT, pa.string(), pa.bool_(), pa.date32()):
            return cls.from_objects(name, rows, cells.to_pylist())
        return cls(name, rows, cells.cast(TEXT))

    @classmethod
    def from_objects(cls, name: str, rows: RowNumbers, cells: Sequence[object]) -> Self:
        stored = [cell if isinstance(cell, float) else None for cell in cells]
        text = [None if isinstance(cell, float) else spell(cell) for cell in cells]
        return cls(name, rows, pa.chunked_array([text], TEXT), pa.chunked_array([stored], "f8"))

    def only(self, kept: Mask) -> Self:
        stored = None if self.stored is None else self.stored.filter(kept)
        return replace(self, rows=self.rows[kept], raw=self.raw.filter(kept), stored=stored)

    def cell(self, at: int) -> str:
        stored = None if self.stored is None else self.stored[at].as_py()
        return spell(self.raw[at].as_py()) or spell(stored)

    def holds(self, pattern: str) -> Mask:
        return np.asarray(pc.match_substring_regex(self.written, pattern).fill_null(False))

    @cached_property
    def text(self) -> pa.ChunkedArray:
        return pc.utf8_trim(self.raw, _PADDING)

    @cached_property
    def blank(self) -> Mask:
        empty = np.asarray(pc.equal(self.text, "").fill_null(True))
        return empty if self.stored is None else empty & np.isnan(self.stored_numbers)

    @property
    def stored_numbers(self) -> Floats:
        if self.stored is None:
            return np.full(len(self.rows), np.nan)
        # Through text, a float32 or decimal 0.1 stays 0.1 and does not become 0.10000000149.
        direct = self.stored.type == pa.float64() or pa.types.is_integer(self.stored.type)
        exact = self.stored if direct else self.stored.cast(TEXT)
        return exact.cast(pa.float64(), safe=False).to_numpy()  # type: ignore[no-any-return]

    @cached_property
    def written(self) -> pa.ChunkedArray:
        """The text, with null for every missing value."""
        missing = pc.is_in(self.text, pa.array(MISSING.difference(self.literal), TEXT))
        return pc.if_else(missing, None, self.text) if pc.any(missing).as_py() else self.text

    def as_text(self) -> pd.Series:
        """The text that a clean CSV file would hold."""
        text = self.written
        if self.stored is not None:
            distinct = self.stored.unique().drop_null()
            spelled = pa.array([spell(n) or None for n in distinct.to_numpy(False)], TEXT)
            text = pc.coalesce(text, spelled.take(pc.index_in(self.stored, distinct)))
        series = pd.Series(text, dtype="str")
        if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
            return series
        return series.str.normalize("NFC").str.replace("\u00a0", " ")

    def refusal(self, faulty: Mask, complaint: str) -> UserError:
        """An error about the first faulty cell."""
        value = self.cell(first := int(faulty.argmax()))
        shown = value if len(value) <= 40 else f"{value[:40]}..."
        return UserError(f"row {self.rows[first]}, column '{self.name}': '{shown}' {complaint}")


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    separator: str | None = None
    padded: bool = False  # whether an empty row may be mere layout, as in a sheet
    coded: Collection[str] = ()  # columns that the file itself declares to be categories

    @cached_property
    def _key(self) -> Callable[[str], str]:
        return keys_among(column.name for column in self.columns)

    def named(self, names: Iterable[str]) -> dict[Column, str]:
        """The columns that these names mean, each with the name that meant it."""
        keys = {self._key(name): name for name in names}
        return {each: keys[key] for each in self.columns if (key := self._key(each.name)) in keys}


@lru_cache(maxsize=1)
def _no_text(rows: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.nulls(rows, TEXT)])


def _exactly(numbers: pa.ChunkedArray) -> pa.ChunkedArray:
    """In one piece and without nulls if they are float64, so that NumPy can share their memory."""
    if numbers.type != pa.float64() or (numbers.num_chunks == 1 and not numbers.null_count):
        return numbers
    return pa.chunked_array([np.concatenate([[], *map(np.asarray, numbers.chunks)])])


def spell(cell: object) -> str:
    """One cell as a clean CSV file would hold it."""
    match cell:
        case str():
            return unicodedata.normalize("NFC", cell.strip(_PADDING))
        case _ if cell is None or cell is pd.NA or cell is pd.NaT:
            return ""
        case bool() | np.bool_():
            return str(cell).lower()
        case float() | np.floating():
            return "" if np.isnan(cell) else np.format_float_positional(cell + 0, trim="-")
        case Decimal():
            whole, _, fraction = format(cell, "f").partition(".")
            return f"{whole}.{fraction.rstrip('0')}".rstrip(".")
        case datetime():
            moment = cell.astimezone(UTC) if cell.tzinfo else cell
            return moment.isoformat(" ")[:19].removesuffix(" 00:00:00")
        case bytes():
            return spell(cell.decode(errors="backslashreplace"))
    return str(cell)


def check_size(*, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise UserError(f"holds more than {limits.MAX_FILE_BYTES:,} bytes. Use a sample of it.")
    if rows > limits.MAX_ROWS:
        raise UserError(f"has more than {limits.MAX_ROWS:,} rows. Use a sample of them.")
    if columns > limits.MAX_COLUMNS:
        raise UserError(f"has more than {limits.MAX_COLUMNS:,} columns. Keep those that matter.")
