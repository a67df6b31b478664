"""The values that conditions can tell apart in one column, so that each is a set of bits."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import reduce
from operator import and_, or_

from common.modalities.schema import CategoryColumn, NumberColumn, Schema
from common.rules import Condition, Test
from common.rules.thresholds import single_values, thresholds

NEARLY_ALL = 0.99  # of the rows: if they have named categories, the others need no thought


class Domain(ABC):
    """One more bit stands for a missing value, in a column that is known to have some."""

    def __init__(self, number: int, values: int, marks_missing: bool) -> None:
        self._number = number
        self.known, self.anything = (1 << values) - 1, (1 << values + marks_missing) - 1

    def meeting(self, conditions: Iterable[Condition]) -> int:
        own = [(each.test == "=", self._meeting(each)) for each in conditions]
        among = reduce(or_, (values for is_choice, values in own if is_choice), 0) or self.anything
        return reduce(and_, (values for is_choice, values in own if not is_choice), among)

    def conditions(self, values: int) -> list[Condition]:
        """The fewest that are true of these values alone, which must be one of their `parts`."""
        if values == self.anything:
            return []
        tests: list[tuple[Test, float]] = (
            [("known", 0)] if values == self.known else self._tests(values)
        )
        return [Condition(self._number, test, float(value)) for test, value in tests]

    def parts(self, values: int) -> list[int]:
        """Each needs a clause of its own."""
        return [values] if values else []

    @abstractmethod
    def _meeting(self, condition: Condition) -> int: ...

    @abstractmethod
    def _tests(self, values: int) -> list[tuple[Test, float]]: ...


class Categories(Domain):
    """A bit for each, and one for all those without a name, unless they are next to none."""

    def __init__(self, number: int, column: CategoryColumn, schema: Schema) -> None:
        first = int(schema.features.first_input[number])
        shares = schema.centres[first : first + column.width]
        self._named, has_others = len(column.categories), bool(shares) and sum(shares) < NEARLY_ALL
        super().__init__(number, self._named + has_others, column.marks_missing)

    def _meeting(self, condition: Condition) -> int:
        own = 1 << int(condition.value)
        return {"=": own, "!=": self.known - own}.get(condition.test, self.known)

    def _tests(self, values: int) -> list[tuple[Test, float]]:
        inside = [at for at in range(self._named) if values >> at & 1]
        outside = [at for at in range(self._named) if not values >> at & 1]
        others = self.known >> self._named
        if values >> self._named if others else len(outside) < len(inside):
            return [("!=", at) for at in outside]
        return [("=", at) for at in inside]


class Intervals(Domain):
    """A bit for the values up to each threshold, and one for those above the last."""

    def __init__(self, number: int, column: NumberColumn) -> None:
        self._cuts = sorted(thresholds(column))
        self._singles = {
            sum(cut < each for cut in self._cuts): each for each in single_values(column)
        }
        super().__init__(number, len(self._cuts) + 1, column.marks_missing)

    def parts(self, values: int) -> list[int]:
        rest = values & (values + (values & -values))  # without the lowest run of bits
        return [values - rest, *self.parts(rest)] if values else []

    def _meeting(self, condition: Condition) -> int:
        own = 1 << sum(cut < condition.value for cut in self._cuts)
        up_to = 2 * own - 1
        return {"=": own, "<=": up_to, ">": self.known - up_to}.get(condition.test, self.known)

    def _tests(self, values: int) -> list[tuple[Test, float]]:
        first, last = (values & -values).bit_length() - 1, values.bit_length() - 1
        if first == last and first in self._singles:
            return [("=", self._singles[first])]
        above: list[tuple[Test, float]] = [(">", self._cuts[first - 1])] if first else []
        return [*above, ("<=", self._cuts[last])] if last < len(self._cuts) else above


def domain_of(schema: Schema, number: int) -> Domain:
    if isinstance(column := schema.columns[number], CategoryColumn):
        return Categories(number, column, schema)
    return Intervals(number, column)
