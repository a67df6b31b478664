"""The sums by which rules are chosen and scored."""

from collections import Counter
from typing import Literal

import numpy as np

from common.protocol.statistics.held_out import NOISY, HeldOutStatistic, LabelStatistic
from common.protocol.statistics.protocol import Side, Sources, Statistic
from common.protocol.statistics.snapshot import Snapshot
from common.record import Array, Disclosure
from common.rules import Rule
from common.rules.cells import packed, size, unpacked


class RuleAgreement(Statistic):
    """[rules, (training, held out), (rows, predicted of its class, covered, both)]."""

    name: Literal["rule agreement"] = "rule agreement"
    rules: list[Rule]

    of_model = True
    disclosure = Disclosure(
        "Each round",
        "For each candidate rule, the rows on which it agrees with the model",
        "Uses no label. Thresholds are round numbers from the schema.",
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rules), 2, 4

    def part(self, site: Sources) -> Array:
        site.training.cells.require_conditions_of_schema(self.rules)
        counts = np.zeros(self.shape)
        for number, side in enumerate((site.training, site.held_out)):
            if self.rules and len(side.data):
                of_each = packed(side.predictions() == np.arange(len(side.schema.classes))[:, None])
                of_class = of_each[[rule.for_class for rule in self.rules]]
                covered = np.array([side.cells.meet_rule(rule) for rule in self.rules])
                counts[:, number, 0] = len(side.data)
                counts[:, number, 1:] = size(np.stack([of_class, covered, covered & of_class], 1))
        return counts


class RuleCoverage(HeldOutStatistic):
    """[rules]: the rows that each rule covers."""

    name: Literal["rule coverage"] = "rule coverage"
    rules: list[Rule]

    disclosure = Disclosure(
        "At the end", "For each final rule, the held-out rows that it covers", "Uses no label."
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rules),)

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        return np.asarray(_apply_rules(self.rules, rows, split).sum(axis=1))


class RuleLabels(LabelStatistic):
    """[rules]: the rows that each rule covers and that have its class."""

    name: Literal["rule labels"] = "rule labels"
    rules: list[Rule]

    disclosure = Disclosure(
        "At the end", "For each final rule, the covered held-out rows that have its class", NOISY
    )

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rules),)

    @property
    def squared_sensitivity(self) -> float:
        rule_counts = Counter(rule.for_class for rule in self.rules)
        return sum(count for _, count in rule_counts.most_common(2))

    def compute_sums(self, rows: Snapshot, split: Side) -> Array:
        has_class = rows.labels == np.array([[rule.for_class] for rule in self.rules])
        return np.asarray((_apply_rules(self.rules, rows, split) & has_class).sum(axis=1))


def _apply_rules(rules: list[Rule], rows: Snapshot, split: Side) -> Array:
    """Return whether each rule covers each row: [rules, rows]."""
    split.cells.require_conditions_of_schema(rules)
    if not len(rows.keys) or not len(split.data):
        return np.zeros((len(rules), len(rows.keys)), bool)
    is_met = unpacked(np.array([split.cells.meet_rule(rule) for rule in rules]), len(split.data))
    row_indices = split.data.positions(rows.keys)
    return np.asarray(is_met[:, row_indices] & (row_indices >= 0))
