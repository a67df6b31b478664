"""What is known of a table before it is read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from common.modalities.schema import NumberColumn
from common.modalities.table.parsing.cells import Column, Table


@dataclass(frozen=True)
class Declared:
    expect: Collection[str] = ()  # must be there, and so tell the header row and the sheet
    verbatim: Collection[str] = ()  # stay text, as labels do
    ignore: Collection[str] = ()  # likewise, and are never a reason to refuse the file
    numeric: Collection[str] = ()  # must be numbers; flags in them become 1 and 0
    dated: Collection[str] = ()  # must be dates, or a spreadsheet's serial numbers
    keys: Collection[str] = ()  # name rows, so a `missing` for all columns does not hold for them
    decimal: Literal[".", ","] | None = None  # where a column's own values leave it open
    dates: Literal["day-first", "month-first"] | None = None  # likewise
    missing: Collection[str] | Mapping[str, Collection[str]] = ()
    classes: Mapping[str, Collection[str]] = field(default_factory=dict)  # of a label, if known
    trained: Mapping[str, NumberColumn] = field(default_factory=dict)  # as a model knows them
    guessing: bool = True  # at sentinels, and at the century of a year of birth
    # Keep empty records too, and index by row number: a spreadsheet's, or from 1 in other sources.
    every_record: bool = False

    def missing_in(self, table: Table) -> dict[Column, set[str]]:
        if isinstance(self.missing, Mapping):
            own = {each: self.missing[name] for each, name in table.named(self.missing).items()}
        else:
            own = dict.fromkeys(set(table.columns).difference(table.named(self.keys)), self.missing)
        return {
            each: {word.strip().lower() for word in own.get(each, ())} for each in table.columns
        }
