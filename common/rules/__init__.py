"""Logic rules over a table's columns, and the conditions that they may be made of."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from common.modalities.schema import CategoryColumn, Schema
from common.record import Array
from common.rules.thresholds import single_values, thresholds

MAX_CONDITIONS, MAX_CLAUSES = 5, 5
COST_OF_A_CONDITION = 0.003  # in macro-F1: what a rule must gain to be worth being longer

Test = Literal[">", "<=", "=", "!=", "known"]
_OPPOSITES: dict[Test, Test] = {">": "<=", "<=": ">", "=": "!=", "!=": "="}


class Condition(NamedTuple):
    """Never true of a missing value."""

    column: Annotated[int, Field(ge=0)]
    test: Test
    value: float  # a threshold, a whole number, or the number of a category; 0 under "known"

    @property
    def opposite(self) -> Condition:
        return self._replace(test=_OPPOSITES[self.test])


# All must hold, except that the tests for "=" on one column are alternatives.
Clause = Annotated[tuple[Condition, ...], Field(min_length=1, max_length=MAX_CONDITIONS)]


class Rule(NamedTuple):
    """True of a row that meets any clause."""

    for_class: Annotated[int, Field(ge=0)]
    clauses: Annotated[tuple[Clause, ...], Field(min_length=1, max_length=MAX_CLAUSES)]

    @property
    def length(self) -> int:
        return sum(map(len, self.clauses))


def macro_f1(rows: ArrayLike, of_class: ArrayLike, covered: ArrayLike, both: ArrayLike) -> Array:
    """The mean of a rule's F1 for its class and for the rest, so a rare side counts in full."""
    claimed = np.add(of_class, covered)
    neither, unclaimed = np.add(rows, both) - claimed, np.add(rows, rows) - claimed
    return np.asarray(both / np.maximum(claimed, 1) + neither / np.maximum(unclaimed, 1))


def conditions_on(schema: Schema, number: int) -> list[Condition]:
    """They follow from the schema alone, so no threshold is a value from anyone's row."""
    column = schema.columns[number]
    if isinstance(column, CategoryColumn):
        found = [Condition(number, "=", float(each)) for each in range(len(column.categories))]
    else:
        found = [Condition(number, ">", value) for value in thresholds(column)]
    return [condition for each in found for condition in (each, each.opposite)]


def follows_schema(rule: Rule, schema: Schema) -> bool:
    return rule.for_class < len(schema.classes) and all(
        is_possible(condition, schema) for clause in rule.clauses for condition in clause
    )


def is_possible(condition: Condition, schema: Schema) -> bool:
    if condition.column >= len(schema.columns):
        return False
    column, test, value = schema.columns[condition.column], condition.test, condition.value
    if test == "known":
        return value == 0
    if isinstance(column, CategoryColumn):
        return test in ("=", "!=") and value in range(len(column.categories))
    return test != "!=" and value in (single_values if test == "=" else thresholds)(column)
