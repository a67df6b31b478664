"""Which browser tab has which row."""

import threading
import time
from typing import NamedTuple

LEASE_SECONDS = 600


class Lease(NamedTuple):
    row: int
    upcoming: int | None  # which the tab loads ahead, and others take only if there is no other
    until: float


class Leases:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_tab: dict[str, Lease] = {}

    def take(self, tab: str, rows: list[int], wanted: int | None) -> Lease | None:
        """A row that no other tab has: the `wanted` one if it can be, or else the tab's next."""
        with self._lock:
            now, own = time.monotonic(), self._by_tab.pop(tab, None)
            self._by_tab = {tab: lease for tab, lease in self._by_tab.items() if lease.until > now}
            taken = {lease.row for lease in self._by_tab.values()}
            spoken_for = {lease.upcoming for lease in self._by_tab.values()}
            preferred = [wanted, own.row, own.upcoming] if own else [wanted]
            free = sorted(
                (row for row in rows if row not in taken),
                key=lambda row: ([row != each for each in preferred], row in spoken_for),
            )
            if free:
                self._by_tab[tab] = Lease(free[0], next(iter(free[1:]), None), now + LEASE_SECONDS)
            return self._by_tab.get(tab)

    def release(self, tab: str) -> None:
        with self._lock:
            self._by_tab.pop(tab, None)
