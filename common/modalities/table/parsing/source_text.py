"""The text of a file's cells, which parsing turns into values: `<5`, `$3,585.50`, `250.10`."""

import mmap
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from common.data.origin import Origin, get_file_version
from common.errors import UserError
from common.modalities.table.parsing.cells import TEXT, Table, spell
from common.modalities.table.parsing.files import read_in_chunks

_BATCH_ROWS = 512  # the rows that are decompressed to look up one


class SourceText:
    """Random access to the cell text of the records that were read from `origin`.

    The file is read once more, in chunks, into a compressed temporary file in `directory`. So the
    text takes no memory, and later changes to the file do not affect it.

    Raises:
        UserError: The file is no longer the version that the records were read from.
    """

    def __init__(self, origin: Origin, directory: Path) -> None:
        _require_unchanged(origin)
        batches = _read_batches(origin)
        first_batch, row_counts = next(batches), list[int]()
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with TemporaryFile(dir=directory) as file:
            with pa.ipc.new_file(file, first_batch.schema, options=options) as writer:
                for batch in chain([first_batch], batches):
                    writer.write_batch(batch)
                    row_counts.append(len(batch))
            file.flush()
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        _require_unchanged(origin)
        pa.default_memory_pool().release_unused()
        self._content = pa.py_buffer(content)
        self._batch_starts = np.cumsum([0, *row_counts])

    def get_cells(self, record_index: int) -> dict[str, str]:
        """The text of each cell, by column name. `record_index` counts records from 0."""
        batch_index = int(self._batch_starts.searchsorted(record_index, "right")) - 1
        batch = pa.ipc.open_file(self._content).get_batch(batch_index)
        record = batch.slice(record_index - self._batch_starts[batch_index], 1)
        cells: dict[str, str] = {}
        for name, cell in zip(record.schema.names, record.columns, strict=True):
            cells[name] = cells.get(name) or _format_cell(cell)
        return cells


def _require_unchanged(origin: Origin) -> None:
    if get_file_version(origin.path) != origin.version:
        raise UserError(f"{origin.path} has changed, and its new version has not been read.")


def _read_batches(origin: Origin) -> Iterator[pa.RecordBatch]:
    for chunk in read_in_chunks(origin.path, origin.expected_columns):
        is_record = ~np.isin(chunk.columns[0].rows, origin.skipped_row_numbers)
        yield from _convert_to_arrow(chunk).filter(is_record).to_batches(_BATCH_ROWS)


def _convert_to_arrow(chunk: Table) -> pa.Table:
    """A column that holds both text and stored numbers becomes two of the same name."""
    parts = [
        (column.name or f"Unnamed: {index}", cells)
        for index, column in enumerate(chunk.columns)
        for cells in (column.raw, column.stored)
        if cells is not None
    ]
    return pa.table([cells for _, cells in parts], [name for name, _ in parts])


def _format_cell(cell: pa.Array) -> str:
    value = cell[0].as_py()
    if not isinstance(value, float):
        return spell(cell.cast(TEXT)[0].as_py())  # The cast keeps a decimal's trailing zeros.
    # A spreadsheet shows 15 digits, which hides the error of a sum such as 0.1 + 0.2.
    return spell(float(f"{value:.15g}") if cell.type == pa.float64() else cell.to_numpy()[0])
