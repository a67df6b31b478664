"""Telling the coordinator, before anything is asked, which sites lack evaluation budget."""

from collections.abc import Callable, Mapping

from common.errors import UserError
from common.protocol.replies import Status
from common.study import Study

_ADVICE = (
    "Lower `evaluation-epsilon`, or ask the site's operator to raise `max-evaluation-epsilon` in "
    "policy.toml."
)


def check_evaluation_budgets(
    statuses: Mapping[str, Status],
    study: Study,
    notify: Callable[[str], None],
    *,
    starts_training: bool,
) -> None:
    """Name each site whose held-out labels cannot all pay for this run's metrics.

    Raises:
        UserError: If none can, and a run that `starts_training` has a threshold aim or a target.
    """
    budgets = {site: status.evaluation for site, status in statuses.items() if status.evaluation}
    problems = [
        f"At {site}, {budget.exhausted_count:,} of {budget.label_count:,} held-out labels have too "
        f"little privacy budget left for an `evaluation-epsilon` of {study.evaluation_epsilon:g}."
        for site, budget in budgets.items()
        if budget.exhausted_count
    ]
    is_spent = all(budget.exhausted_count == budget.label_count for budget in budgets.values())
    if problems and is_spent and starts_training and (study.aim or study.target):
        raise UserError(" ".join([*problems[:5], _ADVICE]))
    for problem in problems:
        notify(f"{problem} Metrics will leave them out once it is spent. {_ADVICE}")
