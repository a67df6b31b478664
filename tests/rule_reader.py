"""Reads a printed clause with pandas alone, as a user would."""

import json
import operator
import re

import pandas as pd

COMPARE = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


def covered_by(clause, rows):
    return pd.concat([_meets(each, rows) for each in clause.split(" AND ")], axis=1).all(axis=1)


def _meets(phrase, rows):
    if ends := re.fullmatch(r"(.+) <(=?) (.+) (<=? .+)", phrase):
        low, equal, name, high = ends.groups()
        return _meets(f"{name} >{equal} {low}", rows) & _meets(f"{name} {high}", rows)
    name, test, rest = re.fullmatch(r"(.+?) ([<>]=?|!?=|not in|in|is) (.+)", phrase).groups()
    cells = rows[name]
    if test == "is":
        return cells.notna()
    read = {"M": pd.Timestamp, "f": float, "i": float}.get(cells.dtype.kind, str)
    if test in COMPARE:
        return COMPARE[test](cells, read(rest))
    words = re.findall(r'"[^"]*"|[^, ][^,]*', rest[1:-1] if "in" in test else rest)
    among = cells.isin([read(json.loads(each) if each[0] == '"' else each) for each in words])
    return among if test in ("=", "in") else cells.notna() & ~among
