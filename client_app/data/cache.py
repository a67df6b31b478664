"""A site's rows as they were last read and encoded, for a node that starts afresh every message.

It holds a copy of the data, so it stays in the site's own folder.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import safetensors.torch
import torch
from pyarrow import feather

from common.data.dataset import Dataset
from common.files import write_atomically
from common.learning.tensors import csr_rows
from common.modalities.encoded import Encoded

_VERSION = "2"  # Raise it when the same file and study are read differently.
_KEY_PART = "key part of "
_FACTS = ["text_columns", "kinds", "person_columns", "naming_columns", "modality"]


class Cache:
    """Each slot keeps one thing: the last, under a digest of all that it follows from."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)

    def dataset(self, slot: str, basis: str, read: Callable[[], Dataset]) -> Dataset:
        cells, rows = self._file(f"{slot}-cells", basis), self._file(f"{slot}-rows", basis)
        if not (cells.exists() and rows.exists()):
            if (data := read()).has_cells:
                own = {name: getattr(data, name) for name in ("keys", "people", "labels", "order")}
                self._write_frame(cells, data.frame, None)
                facts = {name: getattr(data, name) for name in _FACTS}
                own |= {_KEY_PART + name: part for name, part in data.key_parts.items()}
                self._write_frame(rows, pd.DataFrame(own), facts)
            return data
        stored = feather.read_table(rows)
        facts = json.loads(stored.schema.metadata[b"fedlantern"])
        keys, people, order = (stored[name].to_numpy() for name in ("keys", "people", "order"))
        frame = feather.read_table(cells, memory_map=True).to_pandas(split_blocks=True)
        labels = stored.to_pandas()["labels"]
        parts = {
            name.removeprefix(_KEY_PART): stored[name].to_numpy()
            for name in stored.column_names
            if name.startswith(_KEY_PART)
        }
        own = {"keys": keys, "places": order, "people": people, "labels": labels}
        return Dataset(frame, **own, **facts, order=order, key_parts=parts)

    def encoded(self, slot: str, basis: str, encode: Callable[[], Encoded]) -> Encoded:
        if not (file := self._file(slot, basis)).exists():
            encoded, parts = encode(), dict[str, torch.Tensor]()
            for name, rows in zip(Encoded._fields, encoded, strict=True):
                parts |= {} if rows is None else _parts_of(name, rows.cpu())
            self._write(file, safetensors.torch.save(parts))
            return encoded
        parts = safetensors.torch.load_file(file)
        inputs = _whole(parts, "inputs")
        assert inputs is not None
        return Encoded(inputs, _whole(parts, "named"))

    def _file(self, slot: str, basis: str) -> Path:
        # Flower unpacks each version of the app into a folder of its own.
        return (
            self._folder
            / f"{slot}.{hashlib.sha256((__file__ + _VERSION + basis).encode()).hexdigest()}"
        )

    def _write_frame(self, file: Path, frame: pd.DataFrame, facts: object) -> None:
        table, sink = pa.Table.from_pandas(frame, preserve_index=False), pa.BufferOutputStream()
        metadata = table.schema.metadata | {"fedlantern": json.dumps(facts)}
        feather.write_feather(
            table.replace_schema_metadata(metadata), sink, "uncompressed", None, 2**31 - 1
        )
        self._write(file, memoryview(sink.getvalue()))

    def _write(self, file: Path, content: bytes | memoryview) -> None:
        for stale in self._folder.glob(f"{file.stem}.*"):
            stale.unlink()
        write_atomically(file, content)


def _parts_of(name: str, rows: torch.Tensor) -> dict[str, torch.Tensor]:
    if not rows.is_sparse_csr:
        return {name: rows.contiguous()}
    parts = rows.crow_indices(), rows.col_indices(), rows.values(), torch.tensor(rows.shape[1])
    return {f"{name}.{number}": part for number, part in enumerate(parts)}


def _whole(parts: dict[str, torch.Tensor], name: str) -> torch.Tensor | None:
    if f"{name}.0" not in parts:
        return parts.get(name)
    starts, columns, values, width = (parts[f"{name}.{number}"] for number in range(4))
    return csr_rows(starts, columns, values, int(width))
