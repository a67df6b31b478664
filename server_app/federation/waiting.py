"""Telling the coordinator whom a run waits for, and why."""

import logging
from collections.abc import Callable, Collection, Container, Iterable, Mapping

from common.protocol.requests import Request
from server_app.federation.phrases import TASKS

log = logging.getLogger("fedlantern.server")

SLOW_SECONDS, OVERDUE_SECONDS = 5.0, 60


class RollCall:
    """Says who has yet to answer in one exchange, each time that the wait has doubled."""

    def __init__(
        self,
        requests: Mapping[int, Request],
        describe: Callable[[Iterable[int]], str],
        notify: Callable[[str], None],
    ) -> None:
        self._requests, self._describe, self._notify = requests, describe, notify
        self._next_word = SLOW_SECONDS

    def __call__(self, missing: Collection[int], seconds: float) -> None:
        if missing and seconds > self._next_word:
            self._next_word, names = 2 * seconds, self._describe(missing)
            doing = TASKS[type(self._requests[min(missing)])]
            log.info("Waiting for %s to %s (%.0f s).", names, doing, seconds)
            if seconds > OVERDUE_SECONDS:
                self._notify(f"Waiting for {names}.")


def described(
    nodes: Iterable[int],
    names: Mapping[int, str],
    faults: Mapping[int, str],
    online: Container[int],
) -> str:
    """Their names, each with what keeps it away. Those that have not said one yet are counted."""
    words, nameless = [], 0
    for node in nodes:
        why = faults.get(node) if node in online else "offline"
        if node in names:
            words.append(f"{names[node]} ({why})" if why else names[node])
        else:
            nameless += 1
    return ", ".join(sorted(words) + [f"{nameless} site{'s' * (nameless > 1)}"] * bool(nameless))
