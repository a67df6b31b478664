"""Two ways to find a rule for the rows that a model gives a class.

Both take `met`, the bits of each condition, and return clauses as positions in it.
"""

from collections import Counter
from itertools import combinations

import numpy as np

from common.record import Array
from common.rules import COST_OF_A_CONDITION, MAX_CLAUSES, MAX_CONDITIONS, macro_f1
from common.rules.cells import packed, size, unpacked

BEAM, PROMISING, EXAMPLES = 4, 2, 30

Positions = tuple[int, ...]


class Goal:
    def __init__(self, wanted: Array) -> None:
        self.wanted, self.bits, self._count = wanted, packed(wanted), int(wanted.sum())
        self.all_rows = packed(np.ones_like(wanted))

    def score(self, covered: Array) -> Array:
        return macro_f1(len(self.wanted), self._count, size(covered), size(covered & self.bits))

    def of_growth(self, union: Array, clauses: Array, met: Array) -> tuple[Array, Array]:
        """For each clause with each condition added, and joined to `union`: its `score`, and its
        weighted relative accuracy on the other rows, which sees the worth of one still too wide."""
        rows, hits = size(np.stack([union, union & self.bits]))
        left = (clauses & ~union)[:, None]
        new_rows, new_hits = (size(each & met).ravel() for each in (left, left & self.bits))
        share = (self._count - hits) / max(len(self.wanted) - rows, 1)
        scores = macro_f1(len(self.wanted), self._count, rows + new_rows, hits + new_hits)
        return scores, new_hits - share * new_rows


def by_beam_search(met: Array, goal: Goal) -> list[Positions]:
    """For any model. Each clause is the best that a beam search can add to those before it."""
    clauses: list[Positions] = []
    union = np.zeros_like(goal.bits)
    for _ in range(MAX_CLAUSES):
        beam: list[tuple[Positions, Array]] = [((), goal.all_rows)]
        best, best_merit, reached = None, float(goal.score(union)), (0.0, 0.0)
        for length in range(1, MAX_CONDITIONS + 1):
            scores, promise = goal.of_growth(union, np.array([each for _, each in beam]), met)
            if scores.max() <= reached[0] and promise.max() <= reached[1]:
                break
            reached = scores.max(), promise.max()
            leaders = dict.fromkeys(_highest(scores, BEAM) + _highest(promise, PROMISING))
            grown = (divmod(at, len(met)) for at in leaders)
            beam = [((*beam[old][0], new), beam[old][1] & met[new]) for old, new in grown]
            if (merit := reached[0] - COST_OF_A_CONDITION * length) > best_merit:
                best, best_merit = beam[0], merit
        if best is None:
            break
        clauses.append(best[0])
        union = union | best[1]
    return clauses


def from_examples(met: Array, goal: Goal, examples: Array) -> list[Positions]:
    """LR-XFL's way. What is true of a row in `examples` makes a clause, which sheds the
    conditions that do not help. The best few clauses are joined."""
    patterns = Counter(
        tuple(np.flatnonzero(row).tolist()) for row in unpacked(met, len(goal.wanted)).T[examples]
    )
    found = sorted({_pruned(met, goal, each) for each, _ in patterns.most_common(EXAMPLES) if each})
    covers = np.array([np.bitwise_and.reduce(met[list(clause)]) for clause in found])
    costs = COST_OF_A_CONDITION * np.array([len(clause) for clause in found])
    clauses: list[Positions] = []
    union = np.zeros_like(goal.bits)
    while found and len(clauses) < MAX_CLAUSES:
        merits = goal.score(covers | union) - costs
        if merits.max() <= goal.score(union):
            break
        clauses.append(found[merits.argmax()])
        union = union | covers[merits.argmax()]
    return clauses


def without_needless(met: Array, goal: Goal, clauses: list[Positions]) -> list[Positions]:
    """What was chosen early may be implied by what came later, if only in these rows."""

    def merit(rule: list[Positions]) -> float:
        covered = np.bitwise_or.reduce([np.bitwise_and.reduce(met[list(each)]) for each in rule])
        return float(goal.score(covered)) - COST_OF_A_CONDITION * sum(map(len, rule))

    while clauses:
        shorter = [list(rest) for rest in combinations(clauses, len(clauses) - 1) if rest] + [
            [*clauses[:at], rest, *clauses[at + 1 :]]
            for at, clause in enumerate(clauses)
            for rest in combinations(clause, len(clause) - 1)
            if rest
        ]
        if (best := max([clauses, *shorter], key=merit)) is clauses:
            break
        clauses = best
    return clauses


def _highest(values: Array, count: int) -> list[int]:
    """One place for each value, or equivalent thresholds would fill the beam."""
    values, found = values.copy(), list[int]()
    while len(found) < count and values[best := int(values.argmax())] > -np.inf:
        found.append(best)
        values[values == values[best]] = -np.inf
    return found


def _pruned(met: Array, goal: Goal, clause: Positions) -> Positions:
    while len(clause) > 1:
        own, everything = met[list(clause)], goal.all_rows[None]
        before = np.bitwise_and.accumulate(np.concatenate([everything, own]))
        after = np.bitwise_and.accumulate(np.concatenate([everything, own[::-1]]))
        scores = goal.score(before[:-1] & after[-2::-1])  # without each condition in turn
        needed = scores.max() < goal.score(before[-1]) - COST_OF_A_CONDITION
        if needed and len(clause) <= MAX_CONDITIONS:
            break
        clause = clause[: scores.argmax()] + clause[scores.argmax() + 1 :]
    return clause
