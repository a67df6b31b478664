"""A clause as a person would write it. The words are true of the very rows that it covers."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.rules import Clause, Test

_AMBIGUOUS = re.compile(r'[,()"\n]| AND ')

Tests = Mapping[Test, list[float]]


def in_words(clause: Clause, schema: Schema) -> str:
    by_column: dict[int, dict[Test, list[float]]] = defaultdict(dict)
    for number, test, value in sorted(set(clause)):
        by_column[number].setdefault(test, []).append(value)
    return " AND ".join(
        phrase
        for number, tests in by_column.items()
        for phrase in _phrases(schema.columns[number], tests)
    )


def _phrases(column: NumberColumn | CategoryColumn, tests: Tests) -> Iterator[str]:
    if "known" in tests:
        yield f"{column.name} is known"
    for test, values in tests.items():
        if test in ("=", "!="):
            words = ", ".join(_value(column, value) for value in values)
            among = "in" if test == "=" else "not in"
            yield f"{column.name} " + (f"{among} ({words})" if values[1:] else f"{test} {words}")
    if isinstance(column, NumberColumn) and tests.keys() & {">", "<="}:
        yield _range(column, tests)


def _range(column: NumberColumn, tests: Tests) -> str:
    if column.is_flag and len(tests) == 1:
        return f"{column.name} = {_value(column, float('>' in tests))}"
    above, after, up_to = (">=", "<=", "<") if column.cuts == "calendar" else (">", "<", "<=")
    low = _value(column, max(tests[">"])) if ">" in tests else None
    if "<=" not in tests:
        return f"{column.name} {above} {low}"
    below = f"{column.name} {up_to} {_value(column, min(tests['<=']))}"
    return f"{low} {after} {below}" if low else below


def _value(column: NumberColumn | CategoryColumn, value: float) -> str:
    if isinstance(column, CategoryColumn):
        name = column.categories[int(value)]
        return json.dumps(name, ensure_ascii=False) if _AMBIGUOUS.search(name) else name
    if column.yes_or_no:
        return "yes" if value else "no"
    if column.kind == "date":
        days = value + 0.5 * (column.cuts == "calendar")
        moment = str(np.datetime64(round(days * 86_400), "s"))
        return moment.removesuffix("T00:00:00").replace("T", " ")
    return f"{value:.12g}"
