"""Which rows meet a condition, as bits."""

from functools import lru_cache, reduce

import numpy as np

from common.data.dataset import Table
from common.errors import SiteError
from common.modalities.schema import CategoryColumn, Schema
from common.modalities.table.values import as_numbers, category_numbers
from common.record import Array
from common.rules import Clause, Condition, Rule, is_possible

VALUES_KEPT = 2**21


def packed(flags: Array) -> Array:
    """64 rows to a word."""
    octets = np.zeros((*flags.shape[:-1], -(-flags.shape[-1] // 64) * 8), np.uint8)
    octets[..., : -(-flags.shape[-1] // 8)] = np.packbits(flags, axis=-1)
    return octets.view(np.uint64)


def unpacked(bits: Array, rows: int) -> Array:
    return np.unpackbits(bits.view(np.uint8), axis=-1, count=rows).view(bool)


def size(bits: Array) -> Array:
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=np.int32))


class Cells:
    """A table on which conditions can be tried."""

    def __init__(self, table: Table, schema: Schema) -> None:
        self._table, self._schema = table, schema
        self._allowed = set[Condition]()
        columns = VALUES_KEPT // (len(table) + 1) + 1
        self._values = lru_cache(columns)(self._read)
        self.meet = lru_cache(min(256 * columns, 4_096))(self._meet)
        self.meet_clause = lru_cache(min(64 * columns, 512))(self._meet_clause)

    def require_conditions_of_schema(self, rules: list[Rule]) -> None:
        """A threshold of the coordinator's choosing could set one person's value apart."""
        new = {each for rule in rules for clause in rule.clauses for each in clause} - self._allowed
        if not all(is_possible(condition, self._schema) for condition in new):
            raise SiteError(
                "not-allowed", "Refused a rule that the schema does not allow.", "rules"
            )
        self._allowed.update(new)

    def meet_rule(self, rule: Rule) -> Array:
        return reduce(np.bitwise_or, map(self.meet_clause, rule.clauses))

    def _meet_clause(self, clause: Clause) -> Array:
        among: dict[int, Array] = {}
        for each in clause:
            if each.test == "=":
                among[each.column] = self.meet(each) | among.get(each.column, 0)
        others = [self.meet(each) for each in clause if each.test != "="]
        return reduce(np.bitwise_and, [*among.values(), *others])

    def _read(self, number: int) -> Array:
        agreed = self._schema.columns[number]
        column = self._table.column(agreed.name)
        if column is None or column.isna().all():
            return np.full(len(self._table), np.nan)
        if isinstance(agreed, CategoryColumn):
            return np.where(column.isna(), np.nan, category_numbers(column, agreed))
        return np.floor(as_numbers(column)) if agreed.cuts == "calendar" else as_numbers(column)

    def _meet(self, condition: Condition) -> Array:
        values, value = self._values(condition.column), condition.value
        match condition.test:
            case ">":
                return packed(values > value)
            case "<=":
                return packed(values <= value)
            case "=":
                return packed(values == value)
            case "!=":
                return packed((values > value) | (values < value))
            case "known":
                return packed(~np.isnan(values))
