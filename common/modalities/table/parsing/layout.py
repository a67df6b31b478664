"""Where a table begins under titles and export details, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from common.errors import UserError, suggestion
from common.modalities.table.parsing.cells import Column, Table, check_size
from common.study.names import column_key, keys_among

HEAD_ROWS = 100

FIGURE = re.compile(r"[-+−(]?[\d.,][\d\s.,:/eE+)-]*")
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_LONGEST_NAME = 300
_NAMES_SHOWN = 30


def matches(row: Sequence[str], expect: Collection[str]) -> int:
    keys = (column_key(cell) for cell in row if len(cell) <= _LONGEST_NAME)
    return len(set(map(column_key, expect)).intersection(keys)) if expect else 0


def find_header(head: Sequence[Sequence[str]], expect: Collection[str]) -> int:
    """The position of the header among a table's first rows.

    It is the row with most of the expected names. Failing that, it is the wordiest of the wide
    rows down to the first that spans the table, for titles and export details are narrower.
    """
    filled = [{position for position, cell in enumerate(row) if cell} for row in head]
    if not any(filled):
        raise UserError("is empty.")
    uses = Counter(position for row in filled for position in row)
    spanned = {position for position, count in uses.items() if count > 1}
    # A saved index leaves the first column unnamed.
    named = spanned - {0} or spanned
    details = {i for i, row in enumerate(head) if row and row[0].endswith(":")}
    spanning = (i for i, row in enumerate(filled) if row and row >= named and i not in details)
    last = next(spanning, len(head))

    def merit(i: int) -> tuple[int, bool, int]:
        wide = i == last or (i < last and i not in details and 2 * len(filled[i]) > len(spanned))
        words = sum(not FIGURE.fullmatch(head[i][position]) for position in filled[i])
        return matches(head[i], expect), wide, words

    header = max(range(len(head))[: last + 1], key=merit)
    if matches(head[header], expect) < len(expect):
        header = max(range(len(head)), key=merit)
    found, _, words = merit(header)
    # Names such as 0, 1, 2 pass only in the very first row.
    doubtful = any(filled[:header]) or any(map(_FRACTION.fullmatch, head[header]))
    if not found and 2 * words < len(filled[header]) and doubtful:
        raise UserError(f"row {header + 1} holds values, not column names. Add a header row.")
    return header


def without_blank_rows(columns: list[Column]) -> list[Column]:
    blank = columns[0].blank
    for column in columns[1:]:
        if not blank.any():
            break
        blank = blank & column.blank
    return [column.only(~blank) for column in columns] if blank.any() else columns


def with_named_columns(table: Table, expect: Collection[str]) -> Table:
    """The columns that count, each under a name of its own."""
    columns = [
        replace(column, name=column.name or f"Unnamed: {position}")
        for position, column in enumerate(table.columns)
        if column.name or not column.blank.all()
    ]
    check_size(columns=len(columns))
    table, names = replace(table, columns=columns), [column.name for column in columns]
    if not names:
        raise UserError("is empty.")
    twins: dict[str, list[str]] = {}
    for name in names:
        for twin in twins.setdefault(column_key(name), []):
            if twin == name or twin.casefold() != name.casefold():
                raise UserError(f"the columns '{twin}' and '{name}' share a name. Rename one.")
        twins[column_key(name)].append(name)
    key = keys_among(names)
    found = set(map(key, names))
    for name in (name for name in expect if key(name) not in found):
        listed = ", ".join(each[:60] for each in names[:_NAMES_SHOWN])
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        raise UserError(
            f"has no column '{name}'.{suggestion(name, names)} Its columns are {listed}{more}."
        )
    if not len(columns[0].rows):
        raise UserError("has a header but no rows.")
    return table
