"""The global rules, by a beam search without rows: sites count how each candidate does."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from common.modalities.schema import Schema
from common.record import Array
from common.rules import (
    COST_OF_A_CONDITION,
    Clause,
    Rule,
    macro_f1,
)
from common.rules.logic import Clauses, Logic
from common.rules.words import in_words

BEAM, DRAFTS, CLAUSES = 2, 8, 6  # for each class

_INTRODUCTION = """\
Short rules that imitate the model. They are a summary: the model itself decides predictions.
Coverage is the share of training rows that a line is true of. On held-out rows, precision is the
share of those covered that have the class, and fidelity is how often rule and model agree on it.
Where counts of labels carry noise, a precision is followed by its 95% interval.
No condition is true of a missing value.
"""


class Confusion(NamedTuple):
    rows: int
    of_class: int
    covered: int
    both: int

    @property
    def accuracy(self) -> float:
        return (self.rows - self.of_class - self.covered + 2 * self.both) / self.rows


class RuleCount(NamedTuple):
    imitation: Confusion  # of the model on training rows, which alone decides between rules
    fidelity: Confusion  # to the model, on held-out rows


RuleCounts = Mapping[Rule, RuleCount]


def counts_of(rules: Sequence[Rule], agreement: Array) -> RuleCounts:
    """From the total of `RuleAgreement`."""
    totals = agreement.round().astype(int).tolist()
    return {
        rule: RuleCount(*map(Confusion._make, own)) for rule, own in zip(rules, totals, strict=True)
    }


def final_rules(counts: RuleCounts) -> list[Rule]:
    """Each class's best rule, and then each of their clauses alone."""
    best = [rules[0] for rules in leaders(counts).values()]
    clauses = [Rule(rule.for_class, (clause,)) for rule in best for clause in rule.clauses]
    return list(dict.fromkeys(best + clauses))


def leaders(counts: RuleCounts) -> dict[int, list[Rule]]:
    """For each class, its best few rules, the best first."""
    scores = macro_f1(*np.reshape([each.imitation for each in counts.values()], (-1, 4)).T)
    merit = {
        rule: score - COST_OF_A_CONDITION * rule.length
        for rule, score in zip(counts, scores.tolist(), strict=True)
    }
    best: dict[int, list[Rule]] = {}
    for rule in sorted(counts, key=merit.__getitem__, reverse=True):
        if merit[rule] > 0.5:  # which a rule that is always true, or never, cannot reach
            best.setdefault(rule.for_class, []).append(rule)
    return {number: rules[:BEAM] for number, rules in best.items()}


def candidates(counts: RuleCounts, drafts: Sequence[Rule], logic: Logic) -> list[Rule]:
    """The leaders, the sites' drafts, what they make together, and each of their clauses alone.

    All are in their plainest form, so what sites count is what is printed.
    """
    best, found = leaders(counts), list[Rule]()
    for number in range(logic.classes):
        own = Counter(logic.simplified(rule.clauses) for rule in drafts if rule.for_class == number)
        votes = Counter(clause for clauses in own.elements() for clause in clauses)
        parts = Counter((condition,) for clause in votes.elements() for condition in clause)
        popular = [each for kind in (votes, parts) for each, _ in kind.most_common(CLAUSES)]
        tried = [clauses for clauses, _ in own.most_common(DRAFTS)]
        for place, leader in enumerate(best.get(number, [])):
            near = [leader.clauses, *_neighbours(leader.clauses, popular)]
            near += _shorter(leader.clauses) if place == 0 else []
            tried += map(logic.simplified, near)
        if logic.classes == 2:
            tried += [logic.negated(rival.clauses) for rival in best.get(1 - number, [])]
        tried += [(clause,) for clauses in tried for clause in clauses]
        found += [Rule(number, clauses) for clauses in tried if clauses]
    return list(dict.fromkeys(found))


def _neighbours(clauses: Clauses, others: Sequence[Clause]) -> Iterator[Clauses]:
    """Without one clause; with another by OR; or by AND, where they speak of different columns."""
    yield from combinations(clauses, len(clauses) - 1)
    columns = {condition.column for clause in clauses for condition in clause}
    for other in others:
        yield (*clauses, other)
        if columns.isdisjoint(condition.column for condition in other):
            yield tuple(clause + other for clause in clauses)


def _shorter(clauses: Clauses) -> Iterator[Clauses]:
    """Without one condition. Only counts can tell that the data make it needless."""
    for at, clause in enumerate(clauses):
        for rest in combinations(clause, len(clause) - 1):
            yield (*clauses[:at], rest, *clauses[at + 1 :])


def figures(counts: RuleCounts) -> dict[str, float]:
    """Means over the classes' best rules."""
    best = {rules[0]: counts[rules[0]] for rules in leaders(counts).values()}
    values = {
        "rule_fidelity": [each.fidelity.accuracy for each in best.values() if each.fidelity.rows],
        "rule_length": [float(rule.length) for rule in best],
    }
    return {name: float(np.mean(each)) for name, each in values.items() if each}


def rules_text(counts: RuleCounts, precisions: Mapping[Rule, str], schema: Schema) -> str:
    def described(rule: Rule) -> str:
        imitation, precision = counts[rule].imitation, precisions.get(rule, "not counted")
        return f"coverage {imitation.covered / imitation.rows:.1%}, precision {precision}"

    best, lines = leaders(counts), [_INTRODUCTION]
    for number, name in enumerate(schema.classes):
        if number not in best:
            lines.append(
                f"{schema.label} = {name}: no short rule imitates the model on enough rows\n"
            )
            continue
        rule = best[number][0]
        confusion = counts[rule].fidelity
        fidelity = f"{confusion.accuracy:.1%}" if confusion.rows else "unknown"
        lines.append(f"{schema.label} = {name}  ({described(rule)}, fidelity {fidelity})")
        parts = [Rule(number, (clause,)) for clause in rule.clauses]
        parts.sort(key=lambda alone: -counts[alone].imitation.covered)
        for position, alone in enumerate(parts):
            words = in_words(alone.clauses[0], schema)
            lines.append(f"  {'OR' if position else 'IF'} {words}  ({described(alone)})")
        lines.append("")
    return "\n".join(lines)
