"""A row's cells, for a labeller."""

import math

import pandas as pd

from common.data.dataset import Dataset
from common.modalities.protocol import Shown
from common.modalities.schema import Schema
from common.study.names import column_key


def show(row: Dataset, schema: Schema, *, with_image: bool) -> Shown:
    cells = {str(name): cell_text(column.iloc[0]) for name, column in row.cells.items()}
    long = set(map(column_key, row.text_columns))
    texts = {name: cell for name, cell in cells.items() if column_key(name) in long}
    return Shown({name: cell for name, cell in cells.items() if name not in texts}, texts, None)


def cell_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, pd.Timestamp):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return f"{cell:.15g}" if isinstance(cell, float) and not math.isnan(cell) else ""
