"""Who contributed what, and what came from each site."""

import re
from collections import Counter
from collections.abc import Iterable

from common.formats.status import Contribution, RunStatus, Traffic
from fedlantern.report.words import sentence

KINDS = {
    "profile": "The site's name, its number of rows, and its columns, categories or words",
    "receipt": "Nothing: only that it has heard of the study’s end",
    "counted": "Its part of a sum, or its own score",
    "update": "Its weights, its explanation and its parts of sums, after training or a review",
    "keys": "Keys and shares for the masks",
    "status": "How many labels and open queries it has",
    "refusal": "A fixed code, in place of an error's text",
    "malformed": "Something that could not be read",
}


def in_order[T](by_site: dict[str, T]) -> dict[str, T]:
    """With site-2 before site-10."""

    def key(site: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(12), site.casefold())

    return {site: by_site[site] for site in sorted(by_site, key=key)}


def trainers(status: RunStatus) -> list[str]:
    """The sites whose weights are in the model."""
    return [site for site, own in in_order(status.sites).items() if own.last_round]


def absentees(status: RunStatus) -> list[str]:
    return [site for site, own in in_order(status.sites).items() if not own.last_round]


def dropouts(status: RunStatus) -> list[str]:
    return [site for site in trainers(status) if status.sites[site].last_round < status.round]


def remark(own: Contribution, status: RunStatus, *, trains: bool = True) -> str:
    """Why a site's part is less than whole. Empty if it is whole."""
    why = sentence(own.problem) if own.problem else ""
    if not (own.sent or own.problem or status.unrecorded_rounds):
        return "It never connected." if status.state != "running" else "It has not connected yet."
    if not (trains and status.round):
        return why and f"Left out. {why}"
    if not own.last_round:
        if status.unrecorded_rounds:
            return f"Not in the last round's model. {why}".strip()
        return f"Never trained. {why or 'It had too few labels, or no other site had enough.'}"
    if own.last_round < status.round:
        return f"Dropped out after round {own.last_round}. {why}".strip()
    if own.rounds < status.round - status.unrecorded_rounds:
        return f"Missed some rounds. {why or 'It came late, or had too few labels at first.'}"
    return why and f"Left out for a while. {why}"


def total(traffic: Iterable[Traffic]) -> Traffic:
    sums: Counter[str] = Counter()
    for each in traffic:
        sums.update(each.model_dump())
    return Traffic(**sums)


def by_kind(status: RunStatus) -> dict[str, Traffic]:
    sent = [own.sent for own in status.sites.values()]
    kinds = [kind for kind in KINDS if any(kind in each for each in sent)]
    return {kind: total(each[kind] for each in sent if kind in each) for kind in kinds}
