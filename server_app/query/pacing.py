"""Waiting for people: long enough not to burn rounds, and not for ever on one who is away."""

import time
from collections.abc import Callable, Container, Mapping

from common.protocol.replies import Status
from common.protocol.requests import LONGEST_PAUSE
from common.study.query import QuerySettings

Statuses = Mapping[str, Status]


def await_room(
    statuses: Statuses, poll: Callable[[], Statuses], notify: Callable[[str], None]
) -> None:
    """Wait while daily limits leave a round nothing to ask."""
    started = time.monotonic()
    while any(each.paused for each in statuses.values()):
        if any(each.room or each.waiting for each in statuses.values()):
            return
        notify("Waiting: the sites have had their daily load of queries.")
        _pause(started)
        statuses = poll()


def await_labels(
    study: QuerySettings,
    before: Statuses,
    statuses: Statuses,
    poll: Callable[[], Statuses],
    notify: Callable[[str], None],
    withdrawn: Container[str] = (),
) -> bool:
    """Wait until the round can go on, and say whether that took any waiting.

    A site that is offline may be labelling, but one that is `withdrawn` meanwhile is not.
    """
    work = {
        site: now.waiting + max(0, now.labels - before.get(site, now).labels)
        for site, now in statuses.items()
    }
    work = {site: queries for site, queries in work.items() if queries}
    started = last_label = time.monotonic()
    waiting, waited = _waiting(work, statuses, work), False
    while any(waiting.values()):
        now = time.monotonic()
        done = sum(work.values()) - sum(waiting.values())
        sites_done = sum(not queries for queries in waiting.values())
        enough = max(done / sum(work.values()), sites_done / len(work)) >= study.enough
        if (enough and now - last_label >= study.lull) or (
            done > 0 and now - started >= study.deadline
        ):
            break
        if not waited:
            asked = ", ".join(f"{site} ({count})" for site, count in waiting.items() if count)
            notify(f"Waiting for labels from {asked}.")
        _pause(last_label)
        was_paused = [site for site, status in statuses.items() if status.paused]
        statuses, waited = poll(), True
        if any(statuses[s].room and not statuses[s].waiting for s in was_paused if s in statuses):
            break  # a site could work again, and only a new round can give it any
        work = {site: queries for site, queries in work.items() if site not in withdrawn}
        earlier, waiting = waiting, _waiting(work, statuses, waiting)
        if waiting != earlier:
            last_label = time.monotonic()
    return waited


def _waiting(
    work: Mapping[str, int], statuses: Statuses, last_known: Mapping[str, int]
) -> dict[str, int]:
    return {site: statuses[site].waiting if site in statuses else last_known[site] for site in work}


def _pause(since: float) -> None:
    """The longer nothing has happened, the less often the sites are asked."""
    time.sleep(min(0.1 + (time.monotonic() - since) / 10, LONGEST_PAUSE))
