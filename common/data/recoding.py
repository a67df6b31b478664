"""A site's own units and codes, turned into the study's as `recode` declares."""

from collections.abc import Mapping

import pandas as pd

from common.errors import UserError, suggestion
from common.study.data import DataSettings
from common.study.names import column_key, keys_among, value_key


class RecodeError(UserError):
    """A mistake in the study, and not in one site's file."""


def recoded(cells: pd.DataFrame, study: DataSettings, site: str) -> pd.DataFrame:
    """Under a split by column, each row's site is its value there."""
    cells = cells.copy(deep=False)
    key = keys_among(cells.columns)
    own_names = {key(name): name for name in cells.columns}
    split = own_names.get(key(study.split_column or ""))
    for name, rules in study.recode.items():
        rows = pd.Series(value_key(name) == value_key(site), cells.index)
        if split:
            rows |= _translated(cells[split], {}).map(value_key, "ignore") == value_key(name)
        for column, rule in rules.items() if rows.any() else ():
            if (own := own_names.get(key(column))) is None:
                hint = suggestion(column, cells.columns)
                raise RecodeError(f"`recode` names a column that {name} lacks: '{column}'.{hint}")
            if rule not in (1, {}):
                is_label = key(column) == key(study.label or "label")
                cells[own] = _under(rule, cells[own], rows, stays_text=is_label)
    return cells


def label_codes(study: DataSettings, site: str) -> Mapping[str, str]:
    """The site's own labels, and what `recode` and then `label-map` make of them."""
    mapped = {value_key(old): new for old, new in study.label_map.items()}
    for name, rules in study.recode.items():
        for column, rule in rules.items() if value_key(name) == value_key(site) else ():
            if isinstance(rule, dict) and column_key(column) == column_key(study.label or "label"):
                return mapped | {old: mapped.get(value_key(new), new) for old, new in rule.items()}
    return mapped


def _under(
    rule: float | dict[str, str], column: pd.Series, rows: pd.Series, stays_text: bool
) -> pd.Series:
    if not isinstance(rule, dict):
        if column.dtype.kind != "f":
            raise RecodeError(f"`recode` has a factor for '{column.name}', which holds no numbers.")
        return column.mask(rows, column * rule)
    texts = _translated(column, rule).where(rows, _translated(column, {}))
    numbers = pd.to_numeric(texts, errors="coerce").astype(float)
    # `042` is a code, and no number.
    padded = texts.str.match(r"0\d").any()
    return texts if stays_text or padded or numbers.count() < texts.count() else numbers


def _translated(column: pd.Series, codes: Mapping[str, str]) -> pd.Series:
    new = {value_key(old): code or None for old, code in codes.items()}
    spelt = value_key if column.dtype.kind == "f" else str
    texts = {
        each: new.get(value_key(str(each)), spelt(str(each))) for each in column.dropna().unique()
    }
    return column.map(texts).astype("str")
