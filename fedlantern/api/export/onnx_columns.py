"""A table's reading and encoding, as ONNX operators. Numbers are doubles until they are inputs."""

import re
import unicodedata
from collections.abc import Iterable
from functools import reduce

import numpy as np
from onnx import TensorProto

from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.modalities.table.encoding import MOST_DEVIATIONS
from common.modalities.table.parsing.cells import MISSING
from common.modalities.table.parsing.numbers import FLAGS
from common.modalities.table.parsing.readings import NO_VALUE, NOT_KNOWN
from common.modalities.table.parsing.unknowns import unknown_values
from common.study.data import DataSettings
from common.study.names import value_key
from fedlantern.api.export.onnx_graph import Graph, Value

FLOAT, DOUBLE, STRING = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.STRING

# Patterns are RE2's. StringNormalizer would fold case too, but it needs a locale installed.
_SPACE = r"[\s\pZ\x{200b}\x{feff}]"
_EMPTY = "|".join(map(re.escape, sorted(MISSING)))
_NO_VALUE = f"{_EMPTY}|(?i:{NO_VALUE.strip('^$')}|{NOT_KNOWN.strip('^$')})"
_NUMBER = r"[+-]?\d+(\.\d*)?"
_DATE = (
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([ T]([01]\d|2[0-3])(:[0-5]\d){1,2}(\.\d+)?Z?)?"
)
_TYPOGRAPHY = str.maketrans({"'": "['‘’]", '"': '["“”]', "-": "[-‐–—−]"})
_DAYS_TO_1970 = 719_468.0  # from 1 March of the year 0


def encode_columns(graph: Graph, study: DataSettings, schema: Schema) -> Value:
    """[rows, inputs], from one input of the graph for each column."""
    inputs = []
    for column in schema.columns:
        words, numbers = unknown_values(column, study)
        if isinstance(column, CategoryColumn):
            own, missing = _categories(graph, column, words)
        else:
            own, missing = _standardised(graph, column, words, numbers)
        inputs += [own, graph.Cast(missing, to=FLOAT)] if column.marks_missing else [own]
    return graph.Concat(*inputs, axis=1)


def _categories(graph: Graph, column: CategoryColumn, unknown: list[str]) -> tuple[Value, Value]:
    text = graph.column(column.name, STRING, "a category")
    missing = _is(graph, text, "|".join([_EMPTY, *map(_spellings, unknown)]))
    found = graph.Concat(*(_is(graph, text, _spellings(c)) for c in column.categories), axis=1)
    return graph.Cast(graph.And(found, graph.Not(missing)), to=FLOAT), missing


def _standardised(
    graph: Graph, column: NumberColumn, words: list[str], codes: list[float]
) -> tuple[Value, Value]:
    if column.kind == "date":
        numbers = _days(graph, column.name, words)
    elif column.yes_or_no:
        numbers = _flags(graph, column.name, words)
    else:
        numbers = graph.column(column.name, DOUBLE, "a number, or NaN")
        numbers = graph.checked(numbers, graph.IsInf(numbers), f"'{column.name}' is infinite")
    missing = graph.IsNaN(numbers)
    if codes:
        is_code = graph.Equal(graph.Floor(numbers) if column.kind == "date" else numbers, codes)
        missing = graph.Or(missing, graph.ReduceMax(is_code, [1]))
    numbers = graph.Where(missing, column.mean, numbers)
    numbers = graph.Clip(numbers, *column.bounds) if column.bounded else numbers
    deviations = graph.Div(graph.Sub(numbers, column.mean), column.scale)
    deviations = graph.Clip(deviations, -MOST_DEVIATIONS, MOST_DEVIATIONS)
    return graph.Asinh(graph.Cast(deviations, to=FLOAT)), missing


def _flags(graph: Graph, name: str, unknown: list[str]) -> Value:
    text = graph.column(name, STRING, "yes or no")
    missing = _is_unknown(graph, text, unknown)
    for word, number in FLAGS.items():
        text = graph.Where(_is(graph, text, _spellings(word)), str(number), text)
    valid = graph.RegexFullMatch(text, pattern=_NUMBER)
    numbers = graph.Cast(graph.Where(valid, text, "0"), to=DOUBLE)
    numbers = graph.checked(numbers, graph.Not(graph.Or(valid, missing)), f"'{name}' is no flag")
    return graph.Where(missing, np.nan, numbers)


def _days(graph: Graph, name: str, unknown: list[str]) -> Value:
    """Since 1970."""
    text = graph.column(name, STRING, "a date: YYYY-MM-DD, with any time in UTC")
    missing, valid = _is_unknown(graph, text, unknown), graph.RegexFullMatch(text, pattern=_DATE)
    [text] = graph.split(graph.Where(valid, text, "1970-01-01"), "Z", 1)
    date, after_space = graph.split(text, " ", 2)
    date, after_t = graph.split(date, "T", 2)
    time = graph.StringConcat(after_space, after_t)
    year, month, day, hour, minute, second = (
        graph.Floor(graph.Cast(graph.StringConcat("0", part), to=DOUBLE))
        for part in [*graph.split(date, "-", 3), *graph.split(time, ":", 3)]
    )
    months = _sum(graph, [(year, 12.0), (month, 1.0)])
    days = graph.Add(_month_start(graph, months), graph.Sub(day, 1.0))
    valid = graph.And(valid, graph.Less(days, _month_start(graph, graph.Add(months, 1.0))))
    seconds = _sum(graph, [(days, 86_400.0), (hour, 3_600.0), (minute, 60.0), (second, 1.0)])
    faulty = graph.Not(graph.Or(valid, missing))
    seconds = graph.checked(seconds, faulty, f"'{name}' is no date written as YYYY-MM-DD")
    return graph.Where(missing, np.nan, graph.Div(seconds, 86_400.0))


def _month_start(graph: Graph, months: Value) -> Value:
    """Hinnant's `days_from_civil`. Its years begin in March, so that a leap day comes last."""

    def whole(value: Value, divisor: float) -> Value:
        return graph.Floor(graph.Div(value, divisor))

    months = graph.Sub(months, 3.0)
    year = whole(months, 12.0)
    month = graph.Sub(months, graph.Mul(year, 12.0))
    in_year = whole(graph.Add(graph.Mul(month, 153.0), 2.0), 5.0)
    leaps = [(whole(year, 4.0), 1.0), (whole(year, 100.0), -1.0), (whole(year, 400.0), 1.0)]
    return graph.Sub(_sum(graph, [(year, 365.0), *leaps, (in_year, 1.0)]), _DAYS_TO_1970)


def _sum(graph: Graph, terms: Iterable[tuple[Value, float]]) -> Value:
    return reduce(graph.Add, [graph.Mul(value, factor) for value, factor in terms])


def _is_unknown(graph: Graph, text: Value, declared: list[str]) -> Value:
    return _is(graph, text, "|".join([_NO_VALUE, *map(_spellings, declared)]))


def _is(graph: Graph, text: Value, pattern: str) -> Value:
    return graph.RegexFullMatch(text, pattern=f"{_SPACE}*(?:{pattern}){_SPACE}*")


def _spellings(value: str) -> str:
    """A pattern for the usual texts that have this one's `value_key`."""
    key = value_key(value)
    forms = {unicodedata.normalize(to, each) for each in (value, key) for to in ("NFC", "NFD")}
    patterns = [
        f"{_SPACE}+".join(
            re.escape(word).replace(r"\-", "-").translate(_TYPOGRAPHY) for word in form.split()
        )
        for form in sorted(forms)
    ]
    if re.fullmatch(r"-?(0|[1-9]\d*)", key):
        patterns.append(f"{key}[.,]0*")
    elif re.fullmatch(r"-?\d+\.\d+", key):
        patterns.append(key.replace(".", ","))
    return f"(?i:{'|'.join(patterns)})"
