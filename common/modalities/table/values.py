"""A column's cells, as the numbers or categories that the schema has for it."""

import numpy as np
import pandas as pd

from common.errors import SiteError
from common.modalities.schema import CategoryColumn
from common.modalities.table.parsing.tables import as_flags
from common.record import Array
from common.study.names import value_key


def as_numbers(column: pd.Series) -> Array:
    """Numbers as they are, flags as 0 and 1, and dates as days since 1970."""
    if column.dtype.kind == "M":
        return np.asarray((column.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D"))
    numbers = column if column.dtype.kind == "f" else numbers_in_text(column)
    assert numbers is not None
    return numbers.to_numpy(np.float64)


def numbers_in_text(column: pd.Series) -> pd.Series | None:
    """Flags; or codes such as `042`, where the other sites have no leading zeros."""
    if column.dropna().str.fullmatch(r"[0-9]+([.,][0-9]+)?").all():
        return column.str.replace(",", ".").astype(float)
    return as_flags(column)


def category_numbers(cells: pd.Series, agreed: CategoryColumn) -> Array:
    numbers = {value_key(name): number for number, name in enumerate(agreed.categories)}
    codes, distinct = pd.factorize(cells)
    own = [numbers.get(value_key(str(value)), -1) for value in distinct.tolist()]
    if cells.dtype.kind in "fM" and max(own) < 0:
        text = (
            f"The column '{agreed.name}' holds categories such as '{agreed.categories[0]}' at "
            f"the other sites, but values such as {distinct[0]} here."
        )
        raise SiteError("wrong-kind", text, agreed.name)
    return np.array([*own, -1])[codes]
