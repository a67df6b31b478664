"""A 64-bit key for each row that survives re-sorting, appending and re-saving its file.

Stored labels hang on these keys, so the arithmetic here is part of the store's format.
"""

import hashlib
from collections.abc import Callable

import numpy as np
import pandas as pd

from common.record import Array
from common.study.names import column_key, value_key


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def mix(values: Array) -> Array:
    """SplitMix64's finaliser."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> 31))


def unmix(values: Array) -> Array:
    """The inverse of `mix`."""
    values = values.view(np.uint64)
    values = (values ^ (values >> 31) ^ (values >> 62)) * np.uint64(0x319642B2D24D8EC3)
    values = (values ^ (values >> 27) ^ (values >> 54)) * np.uint64(0x96DE1B173F119089)
    return np.asarray(values ^ (values >> 30) ^ (values >> 60))


def id_hashes(ids: pd.Series) -> Array:
    """Letter case tells ids apart. Leading zeros do not, since a spreadsheet drops them."""
    plain = ids.str.replace(r"^0*(\d+)(\.0+)?$", r"\1", regex=True)
    return _by_distinct_value(plain, lambda name: digest(name.encode()))


def group_hashes(names: pd.Series) -> Array:
    return _by_distinct_value(names, lambda name: digest(value_key(name).encode()))


def content_hashes(table: pd.DataFrame) -> Array:
    """The same for the same cells, in any column order and beside any empty columns."""
    hashes = np.zeros(len(table), np.uint64)
    for name, column in table.items():
        if str(name).startswith("Unnamed: "):  # a saved row number, which sorting changes
            continue
        salt = np.uint64(digest(column_key(str(name)).encode()))
        hashes += mix(_cell_hashes(column) ^ salt) * column.notna().to_numpy()
    return hashes


def numbered(hashes: Array) -> Array:
    """Keys that tell equal rows apart by how many came before them."""
    occurrence = pd.Series(hashes).groupby(hashes, sort=False).cumcount().to_numpy(np.uint64)
    return mix(hashes + occurrence).view(np.int64)


def _cell_hashes(column: pd.Series) -> Array:
    if column.dtype.kind == "M":  # as a spreadsheet's serial number, which it may turn into
        column = (column - pd.Timestamp("1899-12-30").as_unit("s")) / pd.Timedelta(days=1).as_unit(
            "s"
        )
    if column.dtype.kind == "f":
        return _bits(column.to_numpy())
    return _by_distinct_value(column, _text_hash)


def _bits(values: Array) -> Array:
    return np.asarray(values + 0).view(np.uint64)  # adding zero turns -0.0 into 0.0


def _text_hash(text: str) -> int:
    """A number hashes alike whether its column was read as numbers or as text."""
    key = value_key(text)
    try:
        return int(_bits(np.array([float(key)]))[0])
    except ValueError:
        return digest(key.encode())


def _by_distinct_value(column: pd.Series, hash_of: Callable[[str], int]) -> Array:
    codes, distinct = pd.factorize(column)
    return np.array([*map(hash_of, distinct.tolist()), 0], np.uint64)[codes]
