"""Keeping status.json true while a run goes on."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from common.formats.checkpoint import Checkpoint
from common.formats.run_folder import REPORT
from common.formats.status import (
    Contribution,
    RunStatus,
    Traffic,
    inferred_status,
    stored_status,
)
from common.modalities.profile import Profile
from common.protocol.replies import Status, Update

_LIBRARIES = ["fedlantern", "flwr", "torch", "numpy", "scikit-learn"]


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.status = RunStatus(state="running")
        self._in_this_round: dict[str, int] = {}  # site: the labels behind its weights

    @contextmanager
    def running(self, saved: Checkpoint | None) -> Iterator[None]:
        """For as long as the folder's lock is held."""
        if saved:
            self.status = stored_status(self._path) or inferred_status(self._path, saved)
            self.status.round = saved.round
        self.status.state, self.status.reason, self.status.versions = "running", None, _versions()
        (self._path / REPORT).unlink(missing_ok=True)  # it tells of an earlier end
        self.write()
        try:
            yield
        except BaseException as error:
            self.status.end(error)
            with suppress(OSError):  # a full disk must not hide the error
                self.write()
            raise
        self.status.state = "finished"
        self.write()

    def write(self) -> None:
        self.status.write(self._path)

    def of(self, site: str) -> Contribution:
        return self.status.sites.setdefault(site, Contribution())

    def count_message(self, site: str, kind: str, size: int) -> None:
        traffic = self.of(site).sent.setdefault(kind, Traffic())
        traffic.messages, traffic.bytes = traffic.messages + 1, traffic.bytes + size

    @property
    def bytes_received(self) -> int:
        return sum(each.bytes for site in self.status.sites.values() for each in site.sent.values())

    def take_reply(self, site: str, reply: object) -> None:
        """One that has passed its screening."""
        match reply:
            case Profile():
                self.of(site).rows, self.status.simulation = reply.rows, bool(reply.federation_size)
            case Status(labels=labels) | Update(status=Status(labels=labels)):
                self.of(site).labels = labels

    def take_average(self, sites: list[str], updates: Mapping[str, Update]) -> None:
        self._in_this_round |= {site: updates[site].trained_on for site in sites}

    def end_round(self, round_: int) -> None:
        """Weights count only now, since a round that is cut short is played again."""
        for site, labels in self._in_this_round.items():
            own = self.of(site)
            own.rounds += round_ > own.last_round
            own.trained_on, own.last_round = labels, round_
        self.status.round, self._in_this_round = round_, {}
        self.write()


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
