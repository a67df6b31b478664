"""Each cell's hash in the rows that were asked about, to know them by when a column is removed.

A cell can be worked out from its hash, so these lie beside the store and not in it.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from common.data.dataset import Dataset
from common.data.row_keys import digest
from common.files import write_atomically
from common.record import Array
from common.study.data import DataSettings
from common.study.names import column_key

FORMAT = 1


class Fingerprints(NamedTuple):
    columns: Array
    keys: Array
    hashes: Array  # [keys, columns]; a row's hash is their sum


def remember_rows(folder: Path, data: Dataset, study: DataSettings, keys: Array) -> None:
    """Also forgets earlier layouts of the file, once none of `keys` is known only by them."""
    columns, present = sorted(data.names), data.positions(keys) >= 0
    own = folder / f"{_stem(study)}{digest(repr(columns).encode()):x}.npz"
    for file in folder.glob(f"{_stem(study)}*.npz"):
        if file != own and not np.isin(keys[~present], _keys_in(file)).any():
            file.unlink(missing_ok=True)
    new = np.setdiff1d(keys[present], _keys_in(own))
    if len(new):
        rows = data.take(data.positions(new))
        hashes = np.column_stack([rows.key_part(name) for name in columns])
        if kept := _read(own):
            new, hashes = np.concatenate([kept.keys, new]), np.concatenate([kept.hashes, hashes])
        np.savez(content := io.BytesIO(), columns=columns, keys=new, hashes=hashes)
        write_atomically(own, content.getbuffer())


def fingerprints_of(folder: Path, study: DataSettings, keys: Array) -> Iterator[Fingerprints]:
    """For each layout that the file has had, those of these rows that were seen in it."""
    for kept in filter(None, map(_read, sorted(folder.glob(f"{_stem(study)}*.npz")))):
        if (wanted := np.isin(kept.keys, keys)).any():
            yield Fingerprints(kept.columns, kept.keys[wanted], kept.hashes[wanted])


def _stem(study: DataSettings) -> str:
    """The label column is no part of a row's key, so each has keys of its own."""
    return f"rows-{FORMAT}-{digest(column_key(str(study.label)).encode()):x}-"


def _keys_in(file: Path) -> Array:
    kept = _read(file)
    return kept.keys if kept else np.empty(0, np.int64)


def _read(file: Path) -> Fingerprints | None:
    """A file that is damaged counts as none: it is made again from the rows that are there."""
    try:
        with file.open("rb") as content, np.load(content) as kept:
            return Fingerprints(**kept)
    except FileNotFoundError, BadZipFile, EOFError, ValueError:
        return None
