"""Who takes part: admitting sites, leaving out those that fail, and keeping a quorum."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from common.errors import RunFailedError, UserError
from common.modalities.profile import Profile
from common.protocol.replies import Refusal, Status
from common.protocol.requests import End, Join, Open, Request
from common.protocol.wire import MalformedError
from common.study import Study
from server_app.federation.attendance import Attendance
from server_app.federation.phrases import MEANINGS
from server_app.federation.screening import screen_status
from server_app.federation.transport import Transport
from server_app.federation.waiting import SLOW_SECONDS, RollCall, described
from server_app.output.journal import Journal

SECOND_CHANCE_SECONDS, END_SECONDS = 60, 10

_NO_LABELS = Status(labels=0, trainable=0, waiting=0, room=0)


@dataclass
class Member:
    node: int
    rows: int
    status: Status = _NO_LABELS  # when it joined
    absent: bool = False  # it missed an exchange, so it is waited for only while it is online


class Federation:
    def __init__(
        self,
        transport: Transport,
        study: Study,
        roster: Callable[[], Mapping[int, str]],
        notify: Callable[[str], None],
        journal: Journal,
    ) -> None:
        """`roster` names the provisioned nodes. Where there are none, sites name themselves."""
        self.members: dict[str, Member] = {}
        self.transport, self._study, self._roster, self._notify = transport, study, roster, notify
        self._journal = journal
        self._names: dict[int, str] = {}
        self._profiles: dict[int, Profile] = {}
        self._faults: dict[int, tuple[float, str]] = {}  # node: when it was left out, and why
        self._size = study.sites or 1
        self._join: Join | None = None
        self._founders: set[str] = set()  # in the roster when sites were asked to join
        self.attendance = Attendance(notify)
        self.run = ""
        self.simulated = False
        self.fewest = 1  # whatever the study's quorum
        self.objection: Callable[[str, Profile], str | None] = lambda site, profile: None

    @property
    def size(self) -> int:
        return len(self._counted()) if self._roster() else max(self._size, len(self._names))

    @property
    def quorum(self) -> int:
        return max(self.fewest, min(self.size, math.floor(self._study.quorum * self.size) + 1))

    def open(self) -> dict[str, Profile]:
        """The sites' profiles. Waits for all until the timeout, and after that for a quorum."""
        started = time.monotonic()
        while True:
            self._describe_newcomers()
            self._require_possible_quorum(UserError)
            waited = time.monotonic() - started
            everyone = len(self._profiles) + len(self._faults) >= self.size
            if everyone or (len(self._profiles) >= self.quorum and waited > self._study.timeout):
                self.simulated = all(each.federation_size for each in self._profiles.values())
                return dict(sorted((self._names[n], p) for n, p in self._profiles.items()))
            if waited > SLOW_SECONDS:
                self._say_who_is_missing({self._names[node] for node in self._profiles})
            time.sleep(min(0.1 + waited / 10, 2))

    def join(self, request: Join) -> dict[str, Status]:
        """Until now, every site that has described its data was a member, for the survey."""
        self._join, self._founders = request, set(self._roster().values())
        self.members.clear()
        joined: dict[str, Status] = {}
        while len(joined := joined | self._admit()) < self.quorum:
            self._require_possible_quorum(UserError)
            self._say_who_is_missing(set(joined))
            time.sleep(2)
        return dict(sorted(joined.items()))

    def gather[R](
        self,
        request_for: Callable[[str], Request],
        expected: type[R],
        screen: Callable[[str, R], None] = lambda site, reply: None,
    ) -> dict[str, R]:
        """One exchange: good replies from a quorum at least, in the order of the sites' names."""
        while True:
            present = self.await_quorum()
            requests = {member.node: request_for(site) for site, member in present.items()}
            replies = self._exchange(requests, expected, screen)
            for member in present.values():
                member.absent = member.node not in replies
            if len(replies) >= self.quorum:
                return {self._names[node]: reply for node, reply in replies.items()}
            self._wait(present)

    def await_quorum(self) -> dict[str, Member]:
        self._admit()
        while len(present := self.present()) < self.quorum:
            self._wait(present)
            self._admit()
        return present

    def present(self) -> dict[str, Member]:
        """The members to whom the next exchange goes. A revoked one is no longer in the roster."""
        online, known = self.transport.online(), self._roster() or self._names
        return {
            site: member
            for site, member in sorted(self.members.items())
            if member.node in known and (member.node in online or not member.absent)
        }

    def suspend(self, site: str, why: str) -> None:
        """Leave a member out, and try it again no sooner than a newcomer."""
        if member := self.members.pop(site, None):
            self._leave_out(member.node, site, why)

    @contextmanager
    def announcing_end(self) -> Iterator[None]:
        """Tells real sites if the block is cut short, so that their pages stop asking."""
        try:
            yield
        except BaseException as error:
            if self._join and not self.simulated:
                with suppress(Exception):  # the link itself may be what has failed
                    self._announce("failed" if isinstance(error, Exception) else "stopped")
            raise

    def _announce(self, state: Literal["stopped", "failed"]) -> None:
        nodes = self._names.keys() & self.transport.online().keys()
        requests = dict.fromkeys(nodes, End(run=self.run, state=state))
        self.transport.exchange(requests, END_SECONDS, lambda missing, _: missing)
        for node in nodes:
            self._count_messages(node, self._names[node])

    def _counted(self) -> set[int]:
        """The roster's nodes that the quorum is of. One that is added counts only once it is in,
        so that it cannot hold up the others."""
        inside = {*self._founders, *self.members, *self.attendance.taking_part}
        return {node for node, site in self._roster().items() if site in inside or not self._join}

    def _forget_revoked(self) -> None:
        if not (roster := self._roster()):
            return
        for site in self.attendance.taking_part.difference(roster.values()):
            self._journal.of(site).problem = "it withdrew, and its key was revoked"
        for site in [site for site, member in self.members.items() if member.node not in roster]:
            del self.members[site]
        self._profiles = {node: own for node, own in self._profiles.items() if node in roster}
        self._faults = {node: own for node, own in self._faults.items() if node in roster}
        self.attendance.note_roster(roster.values())

    def _wait(self, present: Mapping[str, Member]) -> None:
        self._require_possible_quorum(RunFailedError if self._join else UserError)
        self._say_who_is_missing({site for site in present if not present[site].absent})
        time.sleep(2)

    def _describe_newcomers(self) -> None:
        self._forget_revoked()
        known = {member.node for member in self.members.values()} | set(self._profiles)
        recently = time.monotonic() - SECOND_CHANCE_SECONDS
        known |= {node for node, (when, _) in self._faults.items() if when > recently}
        roster = self._roster()
        new = [n for n in self.transport.online() if n not in known and (n in roster or not roster)]
        self._names |= roster
        for site in roster.values():  # so that one which never connects is accounted for
            self._journal.of(site)
        request = Open(study=self._join.study if self._join else self._study, sites=self.size)
        profiles = self._exchange(dict.fromkeys(new, request), Profile)
        self._profiles |= profiles
        self._size = max([self._size, *(each.federation_size or 0 for each in profiles.values())])

    def _admit(self) -> dict[str, Status]:
        """Take in the sites that are late, or that were left out and may be mended."""
        self._describe_newcomers()
        for node, profile in list(self._profiles.items()):
            if why := self.objection(self._names[node], profile):
                self._leave_out(node, self._names[node], why)
        rows = {self._names[node]: profile.rows for node, profile in self._profiles.items()}
        if not self._join:
            for node in self._profiles:
                self.members.setdefault(self._names[node], Member(node, rows[self._names[node]]))
            return {}
        requests = dict.fromkeys(self._profiles, self._join)
        self._profiles = {}
        replies = self._exchange(requests, Status, lambda site, own: screen_status(own, rows[site]))
        for node, status in replies.items():
            self.members[self._names[node]] = Member(node, rows[self._names[node]], status)
        return {self._names[node]: status for node, status in replies.items()}

    def _exchange[R](
        self,
        requests: Mapping[int, Request],
        expected: type[R],
        screen: Callable[[str, R], None] = lambda site, reply: None,
    ) -> dict[int, R]:
        roll_call = RollCall(requests, self._described, self._notify)

        def still_wanted(missing: set[int], seconds: float) -> set[int]:
            roll_call(missing := missing & (self._roster().keys() or missing), seconds)
            return missing

        answers = self.transport.exchange(requests, self._study.timeout, still_wanted)
        good, roster = {}, self._roster()
        for node in (node for node in requests if node in answers or node in roster or not roster):
            answer = answers.get(node)
            site = self._name(node, answer.site if isinstance(answer, Profile | Refusal) else None)
            self._count_messages(node, site)
            try:
                if isinstance(answer, expected):
                    screen(site, answer)
                    good[node] = answer
                    self._journal.take_reply(site, answer)
                    self._faults.pop(node, None)
                elif answer is None:
                    self._notify(f"{site} did not answer in time.")
                    self._note_problem(node, "it did not answer in time")
                elif isinstance(answer, Refusal):
                    why = MEANINGS[answer.code].format(column=answer.column)
                    self._leave_out(node, site, f"{why}; its own log says more")
                elif isinstance(answer, MalformedError):
                    raise answer
                else:
                    raise MalformedError("a wrong reply")
            except MalformedError as error:
                self._leave_out(node, site, f"it sent {error}")
        if requests:
            self._journal.write()
        return good

    def _count_messages(self, node: int, site: str) -> None:
        for kind, size in self.transport.receipts.pop(node, ()):
            self._journal.count_message(site, kind, size)

    def _note_problem(self, node: int, why: str) -> None:
        if node in self._names:  # or it has yet to say who it is
            self._journal.of(self._names[node]).problem = why

    def _described(self, nodes: Iterable[int]) -> str:
        faults = {node: why for node, (_, why) in self._faults.items()}
        return described(nodes, {**self._names, **self._roster()}, faults, self.transport.online())

    def _name(self, node: int, claimed: str | None) -> str:
        if node not in self._names and claimed:
            # Without a key, a restarted node has a new id, and takes over from its old self.
            namesake = next((n for n, name in self._names.items() if name == claimed), None)
            if namesake in self.transport.online():
                claimed = f"{claimed}-{node % 10_000}"
            elif namesake is not None:
                del self._names[namesake]
                self.members.pop(claimed, None)
                self._profiles.pop(namesake, None)
            self._names[node] = claimed
        return self._names.get(node, f"node {node}")

    def _leave_out(self, node: int, site: str, why: str) -> None:
        """A member gets the next exchange after joining afresh; a newcomer is tried less often."""
        was_member = self.members.pop(site, None) is not None
        self._profiles.pop(node, None)
        self._faults[node] = (-math.inf if was_member else time.monotonic(), why)
        self._notify(f"Left out {site}: {why}.")
        self._note_problem(node, why)

    def _require_possible_quorum(self, failure: type[Exception]) -> None:
        """Silence is waited out. Refusals are not, since asking again would only repeat them."""
        faults = self._faults.keys() & (self._counted() or self._faults.keys())
        if self.size < self.fewest:
            raise failure(
                f"Masks need {self.fewest} sites, and {self.size} is left. Add one, and --resume."
            )
        if self.size - len(faults) < self.quorum:
            told = (f"{self._name(node, None)}: {self._faults[node][1]}" for node in faults)
            reasons = ". ".join(sorted(told)[:5])
            raise failure(f"The study needs {self.quorum} of its {self.size} sites. {reasons}.")

    def _say_who_is_missing(self, here: set[str]) -> None:
        known = self._roster() or self._names
        missing = self._described(node for node, site in known.items() if site not in here)
        self._notify(f"Waiting for {missing or f'{self.size - len(here)} more sites'}.")
