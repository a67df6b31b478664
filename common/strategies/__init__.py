"""The query strategy seam: how rows are chosen for labelling."""

from common.errors import SiteError
from common.imports import look_up
from common.strategies import coreset, fed_mads, fed_mads_paper, ksas, logo, uncertainty, uniform
from common.strategies.protocol import Strategy
from common.study import Study

STRATEGIES = {
    "fed-mads": Strategy(fed_mads.choose, fed_mads.shortlist, seeks_classes=True, uses_beta=True),
    "fed-mads-paper": Strategy(fed_mads_paper.choose, uses_beta=True),
    "random": Strategy(uniform.choose),
    "margin": Strategy(uncertainty.by_margin, ranks_rows_alone=True),
    "entropy": Strategy(uncertainty.by_entropy),
    "fedal": Strategy(uncertainty.by_fedal),
    "coreset": Strategy(coreset.choose),
    "ksas": Strategy(ksas.choose),
    "logo": Strategy(logo.choose),
}


def strategy_for(study: Study) -> Strategy:
    strategy = look_up(study.strategy, STRATEGIES, Strategy)
    if study.dp_sgd and study.budget and not strategy.ranks_rows_alone:
        fitting = next(name for name, each in STRATEGIES.items() if each.ranks_rows_alone)
        text = (
            "'dp-sgd' holds only if no row's chance of a label rests on other rows' contents. "
            f'Set strategy = "{fitting}" or budget = 0.'
        )
        raise SiteError("not-allowed", text, "strategy")
    return strategy
