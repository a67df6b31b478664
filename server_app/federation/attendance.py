"""The record of who joined a study that was under way, and who withdrew from it."""

from collections.abc import Callable, Collection, Iterable


class Attendance:
    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self.taking_part: set[str] = set()
        self.withdrawn: list[str] = []

    def begin(self, sites: Iterable[str], withdrawn: list[str]) -> None:
        """`withdrawn` is the checkpoint's own list, which is kept up from here on."""
        self.taking_part, self.withdrawn = set(sites).difference(withdrawn), withdrawn

    def note_parts(self, sites: Iterable[str]) -> None:
        """A site has joined once its part counts, and not while it is kept out of the sums."""
        for site in sorted(set(sites) - self.taking_part):
            self.taking_part.add(site)
            self.withdrawn[:] = [other for other in self.withdrawn if other != site]
            self._notify(f"{site} joined the study.")

    def note_roster(self, allowed: Collection[str]) -> None:
        for site in sorted(self.taking_part.difference(allowed)):
            self.taking_part.remove(site)
            self.withdrawn.append(site)
            self._notify(
                f"{site} withdrew: its key was revoked. What it has taught the model stays in it."
            )
