"""A site's rules for what the global model predicts."""

from functools import partial

import numpy as np

from client_app.data.rows import Rows
from client_app.explain.rule_search import Goal, by_beam_search, from_examples, without_needless
from common.data.people import enough
from common.models.concepts import ConceptNetwork
from common.record import Array
from common.rules import Clause, Condition, Rule, conditions_on
from common.rules.cells import size, unpacked

MOST_COLUMNS, MOST_EXAMPLES = 10, 2_000
MOST_ROWS = 64 * 512  # for a search. The order of keys is a random one, so the first will do.


def draft_rules(rows: Rows, attributions: Array, min_count: int) -> list[Rule]:
    """For each class in `attributions` [classes, features], a rule over what matters most to it."""

    def met(conditions: list[Condition]) -> Array:
        return np.array([rows.cells.meet(each)[: MOST_ROWS // 64] for each in conditions])

    def covers_enough(clause: Clause) -> bool:
        covered = unpacked(rows.cells.meet_clause(clause), len(rows.data))
        return enough(rows.data.people[covered], min_count)

    def telling(column: int) -> list[Condition]:
        """A condition that is true of every value could only say that there is one."""
        known, own = Condition(column, "known", 0.0), conditions_on(rows.schema, column)
        sizes = size(met([known, *own]))
        splitting = [c for c, count in zip(own, sizes[1:], strict=True) if 0 < count < sizes[0]]
        return [known, *splitting] if rows.schema.columns[column].marks_missing else splitting

    predicted, rules = rows.predictions()[:MOST_ROWS], []
    for number in np.flatnonzero(attributions.any(axis=1)).tolist():
        goal = Goal(predicted == number)
        if isinstance(network := rows.model.encoder, ConceptNetwork):
            kept = {c for each in network.kept(number) for c in (each, each.opposite)}
            conditions = [
                c
                for n in sorted({each.column for each in kept})
                for c in telling(n)
                if c in kept or c.test == "known"
            ]
            right = np.flatnonzero(goal.wanted & (rows.targets[:MOST_ROWS] == number))
            search = partial(from_examples, examples=right[:MOST_EXAMPLES])
        else:
            columns = np.argsort(-np.abs(attributions[number]), kind="stable")[:MOST_COLUMNS]
            conditions = [c for n in columns.tolist() for c in telling(n)]
            search = partial(by_beam_search)
        if not conditions:
            continue
        bits = met(conditions)
        found = without_needless(bits, goal, search(bits, goal))
        clauses = [tuple(sorted(conditions[at] for at in clause)) for clause in found]
        if large := list(filter(covers_enough, clauses)):
            rules.append(Rule(number, tuple(sorted(large))))
    return rules
