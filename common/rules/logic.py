"""A rule's plainest form, by the steps of two-level logic minimisation: merge, expand, drop.

It is the same rule on every row that the schema foresees. It may differ on another, such as one
with a gap in a column that had none, so rules are simplified before sites count them.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import combinations, groupby, product

from common.modalities.schema import Schema
from common.rules import MAX_CLAUSES, MAX_CONDITIONS, Clause
from common.rules.domains import domain_of

MOST_NEGATED = 16  # clauses, before they are simplified
RULES_KEPT = 4_096

Box = dict[int, int]  # a clause, as the values that it allows in each column that it speaks of
Clauses = tuple[Clause, ...]


class Logic:
    """Its results are empty for a rule that is always true, never true, or too long."""

    def __init__(self, schema: Schema) -> None:
        self.classes, self._domain = len(schema.classes), cache(partial(domain_of, schema))
        # A search comes back to the same rules round after round.
        self.simplified = lru_cache(RULES_KEPT)(self._simplified)
        self.negated = lru_cache(RULES_KEPT)(self._negated)

    def _simplified(self, clauses: Clauses) -> Clauses:
        return self._plainest(list(map(self._box, clauses)))

    def _negated(self, clauses: Clauses) -> Clauses:
        """By De Morgan's laws. Like the rule, it is not true by virtue of a missing value."""
        ways_out = [
            [
                (number, part)
                for number, values in self._box(clause).items()
                for part in self._domain(number).parts(self._domain(number).known & ~values)
            ]
            for clause in clauses
        ]
        if math.prod(map(len, ways_out)) > MOST_NEGATED:
            return ()
        boxes: list[Box] = []
        for way in product(*ways_out):
            boxes.append(box := Box())
            for number, values in way:
                box[number] = box.get(number, values) & values
        return self._plainest(boxes)

    def _plainest(self, boxes: list[Box]) -> Clauses:
        boxes = [box for box in boxes if all(box.values())]
        while simpler := next(self._simpler(boxes), None):
            boxes = simpler
        clauses = sorted(map(self._clause, boxes))
        fits = all(0 < len(clause) <= MAX_CONDITIONS for clause in clauses)
        return tuple(clauses) if fits and len(clauses) <= MAX_CLAUSES else ()

    def _simpler(self, boxes: list[Box]) -> Iterator[list[Box]]:
        """The same rule with a clause fewer, or else with a condition fewer."""
        for at, box in enumerate(boxes):
            if self._is_covered(box, others := boxes[:at] + boxes[at + 1 :]):
                yield others
        for one, other in combinations(boxes, 2):
            if (both := self._joined(one, other)) is not None:
                yield [both, *(box for box in boxes if box not in (one, other))]
        for at, box in enumerate(boxes):
            for shorter in self._shorter(box):
                changed = [*boxes[:at], shorter, *boxes[at + 1 :]]
                if self._is_covered(shorter, boxes) and self._is_covered(box, changed):
                    yield changed

    def _joined(self, one: Box, other: Box) -> Box | None:
        """If they differ in one column only, and one clause can say both."""
        differing = [n for n in one | other if self._allowed(one, n) != self._allowed(other, n)]
        if len(differing) != 1:
            return None
        [number] = differing
        both = one | {number: self._allowed(one, number) | self._allowed(other, number)}
        is_whole = len(self._domain(number).parts(both[number])) == 1
        return both if is_whole and len(self._clause(both)) <= MAX_CONDITIONS else None

    def _shorter(self, box: Box) -> Iterator[Box]:
        """Without all that it says of a column, or without one condition."""
        for number, values in box.items():
            domain = self._domain(number)
            own = domain.conditions(values)
            for kept in [(), *combinations(own, len(own) - 1)] if own else []:
                yield box | {number: domain.meeting(kept)}

    def _is_covered(self, box: Box, others: Sequence[Box]) -> bool:
        """Whether each piece of it that lies outside the first is covered by the rest."""
        if not others:
            return False
        first, *rest = others
        if not all(self._allowed(box, number) & values for number, values in first.items()):
            return self._is_covered(box, rest)
        for number, values in first.items():
            own = self._allowed(box, number)
            if own & ~values and not self._is_covered(box | {number: own & ~values}, rest):
                return False
            box = box | {number: own & values}
        return True

    def _allowed(self, box: Box, number: int) -> int:
        return box.get(number, self._domain(number).anything)

    def _box(self, clause: Clause) -> Box:
        by_column = groupby(sorted(clause), lambda condition: condition.column)
        return {number: self._domain(number).meeting(own) for number, own in by_column}

    def _clause(self, box: Box) -> Clause:
        return tuple(sorted(c for n, own in box.items() for c in self._domain(n).conditions(own)))
