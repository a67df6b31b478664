"""Secure aggregation: the sites' parts are masked, and only their sum is unmasked.

The protocol has four stages: keys, shares, masked parts, unmasking. The first two of the next sum
are batched with the last two of this one, so that a sum takes two round trips. After a drop-out,
the survivors confirm it in a third. `client_app.privacy.masking` has what the sites verify.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import count

from common.errors import RunFailedError
from common.protocol.replies import Keys, Part
from common.protocol.requests import Count, Secure, Sum, Train
from common.protocol.stages import Attestation, Unmask
from common.protocol.statistics.vectors import from_vector
from common.protocol.wire import MalformedError
from common.study.privacy import SECURE_FROM
from server_app.federation.membership import Federation
from server_app.federation.neighbours import NeighbourGraph
from server_app.federation.summing import Question, RequestFor, Screen, Summed, screen_vector

ATTEMPTS = 5
_MIN_SITES_REMEDY = (
    "A site needs a majority of its roster.txt: its operator can delete the lines of sites that "
    "take no part, or set `min-sites` in policy.toml"
)


class SecureSum:
    def __init__(self, federation: Federation, notify: Callable[[str], None]) -> None:
        self._federation, self._notify = federation, notify
        self._numbers = count(time.time_ns())  # they must increase across a resumed run too
        self._graph: NeighbourGraph | None = None  # for the next sum
        federation.fewest = SECURE_FROM

    def exchange[R: Part](
        self, question: Question, request_for: RequestFor, expected: type[R], screen: Screen[R]
    ) -> Summed[R]:
        if not question.statistics:
            return Summed(self._federation.gather(request_for, expected, screen), {}, frozenset())
        excluded: dict[str, R | None] = {}
        for _ in range(ATTEMPTS):
            graph, self._graph = self._graph, None
            if not (graph and graph.sharers == self._federation.present().keys()):
                graph = self._create_graph()
            if graph.can_unmask(graph.sharers) and (
                summed := self._attempt_sum(
                    graph, question, request_for, expected, screen, excluded
                )
            ):
                return summed
            self._notify("A secure sum lost too many sites, or made no sense, and was discarded.")
        raise RunFailedError(f"Secure aggregation failed {ATTEMPTS} times in a row.")

    def _attempt_sum[R: Part](
        self,
        graph: NeighbourGraph,
        question: Question,
        request_for: RequestFor,
        expected: type[R],
        screen: Screen[R],
        excluded: dict[str, R | None],
    ) -> Summed[R] | None:
        """Returns `None` if the sum is to be retried.

        `excluded` is updated with the sites that the retry omits: each with the reply in which it
        withheld its part, or with `None` if it dropped out.
        """
        statistics = list(question.statistics)
        participants = graph.sharers.difference(excluded)
        if question.among is not None:
            participants &= question.among
        if not graph.can_unmask(participants):
            participants = set()  # The replies are still needed.
        next_number = next(self._numbers)
        request = Sum(
            step=question.step,
            statistics=statistics,
            participants=graph.get_identities(participants),
            min_sites=max(
                question.get_min_sites(len(participants)), graph.get_min_sites(participants)
            ),
            make_keys=next_number,
        )

        def build_request(site: str) -> Train | Count:
            site_sum = request.model_copy(update={"mask": graph.build_mask(site, participants)})
            return request_for(site).model_copy(update={"sum": site_sum})

        def screen_part(site: str, reply: R) -> None:
            screen_vector(reply, statistics)
            if (reply.vector is None) != (reply.attestation is None):
                raise MalformedError("a part without its attestation")
            screen(site, reply)

        replies = self._federation.gather(build_request, expected, screen_part)
        upcoming = NeighbourGraph(next_number, {site: each.keys for site, each in replies.items()})
        parts = {site: each for site, each in replies.items() if site in participants}
        masked = {site: each.vector for site, each in parts.items() if each.vector is not None}
        attestations = {site: each.attestation for site, each in parts.items() if each.attestation}
        withheld = {site: each for site, each in parts.items() if site not in masked}
        dropped = participants - masked.keys()
        replies |= {s: each for s, each in excluded.items() if each and s in replies}
        no_totals = Summed(replies, {}, frozenset())

        if not graph.can_unmask(masked):
            self._share_keys(upcoming)
            excluded |= withheld
            return None if graph.can_unmask(participants - withheld.keys()) else no_totals
        if question.among not in (None, masked.keys()) or self._has_one_contributor(attestations):
            self._share_keys(upcoming)
            return no_totals
        if len(masked) < request.min_sites:
            self._share_keys(upcoming)
            excluded |= {site: withheld.get(site) for site in dropped}
            return None

        request_digest = self._get_request_digest(attestations)
        confirmations = self._gather_confirmations(graph, masked, dropped) if dropped else {}
        if request_digest is None or (dropped and not graph.has_majorities(confirmations)):
            return None
        revealed = self._share_keys(
            upcoming, lambda site: graph.build_unmask(site, attestations, dropped, confirmations)
        )
        if any(reply.summed_before for reply in revealed.values()):
            self._notify("A step was summed before over other sites, so it was passed over.")
            return no_totals
        if (total := graph.unmask_total(masked, dropped, request_digest, revealed)) is None:
            return None
        return Summed(replies, from_vector(total, statistics), frozenset(masked))

    def _has_one_contributor(self, attestations: Mapping[str, Attestation]) -> bool:
        contributors = [site for site, each in attestations.items() if each.contributes]
        if len(contributors) == 1:
            self._notify(f"Only {contributors[0]} has enough labels, and a secure sum needs two.")
        return len(contributors) == 1

    def _get_request_digest(self, attestations: Mapping[str, Attestation]) -> str | None:
        """`None` if the sites disagree. Those in the minority then join the run again."""
        [(digest, _)] = Counter(a.request_digest for a in attestations.values()).most_common(1)
        outliers = [site for site, each in attestations.items() if each.request_digest != digest]
        for site in outliers:
            self._federation.suspend(site, "it masked its part for another request or study")
        return None if outliers else digest

    def _gather_confirmations(
        self, graph: NeighbourGraph, survivors: Collection[str], dropped: Collection[str]
    ) -> dict[str, str]:
        run, confirm = self._federation.run, graph.build_confirm(dropped)
        replies = self._federation.gather(
            lambda site: Secure(run=run, confirm=confirm if site in survivors else None), Keys
        )
        return {
            site: reply.confirmation
            for site, reply in replies.items()
            if site in survivors and reply.confirmation is not None
        }

    def _create_graph(self) -> NeighbourGraph:
        while True:
            number = next(self._numbers)
            request = Secure(run=self._federation.run, make_keys=number)
            replies = self._federation.gather(lambda site: request, Keys)  # noqa: B023
            graph = NeighbourGraph(number, {site: reply.keys for site, reply in replies.items()})
            if self._resolve_min_sites(graph, len(replies)):
                continue
            shares, self._graph = self._share_keys(graph), None
            if not self._leave_out_unpinned(graph, shares):
                return graph

    def _share_keys(
        self,
        upcoming: NeighbourGraph,
        build_unmask: Callable[[str], Unmask | None] = lambda site: None,
    ) -> dict[str, Keys]:
        """Prepares the next sum, in the round trip that may also unmask the current one."""

        def build_request(site: str) -> Secure:
            return Secure(
                run=self._federation.run,
                share_keys=upcoming.build_share_keys(site),
                unmask=build_unmask(site),
            )

        replies = self._federation.gather(build_request, Keys)
        upcoming.take_shares({site: reply.sealed for site, reply in replies.items()})
        self._graph = upcoming
        return replies

    def _resolve_min_sites(self, graph: NeighbourGraph, member_count: int) -> bool:
        """Handles sites that require more than `member_count` members, and returns whether any do.

        They are left out if the others make a quorum. Otherwise the run waits for more sites.
        """
        federation = self._federation
        required = {s: k.min_sites for s, k in graph.keys.items() if k.min_sites > member_count}
        if not required:
            return False
        if member_count - len(required) >= federation.quorum:
            for site, min_sites in required.items():
                reason = f"it requires {min_sites} sites in a secure sum, and {member_count} answer"
                federation.suspend(site, f"{reason}. {_MIN_SITES_REMEDY}")
            return True
        min_sites = min(required.values())
        message = (
            f"A secure sum needs at least {min_sites} sites for {', '.join(required)}, and "
            f"{member_count} answer. {_MIN_SITES_REMEDY}. Then use --resume."
        )
        if min_sites > federation.size:
            raise RunFailedError(message)
        self._notify(message)
        federation.fewest = min_sites
        federation.gather(lambda site: Secure(run=federation.run), Keys)
        federation.fewest = SECURE_FROM
        return True

    def _leave_out_unpinned(self, graph: NeighbourGraph, replies: Mapping[str, Keys]) -> bool:
        """The site in most disputes goes: a newcomer, or one whose own roster is wrong."""
        disputes = [
            (doubter, stranger)
            for doubter, reply in replies.items()
            for stranger in graph.get_sites(reply.unpinned)
        ]
        if not disputes:
            return False
        involved = Counter([*(each for _, each in disputes), *(each for each, _ in disputes)])
        newcomers = {each for _, each in disputes} - self._federation.attendance.taking_part
        site = max(involved, key=lambda each: (each in newcomers, involved[each]))
        doubters = ", ".join(doubter for doubter, stranger in disputes if stranger == site)
        why = f"it is not in the roster of {doubters}" if doubters else "its roster lacks others"
        self._federation.suspend(site, f"{why} (`fedlantern roster` prints the one to pin)")
        return True
