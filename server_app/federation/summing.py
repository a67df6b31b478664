"""One exchange, and the totals of the statistics that the sites add up in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from common.protocol.replies import Part
from common.protocol.requests import Count, Sum, Train
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.vectors import Totals, adds_up, from_vector, vector_length
from common.protocol.wire import MalformedError
from common.study.privacy import SECURE_FROM

if TYPE_CHECKING:  # it brings in Flower
    from server_app.federation.membership import Federation

DROPOUT_FRACTION = 0.2

RequestFor = Callable[[str], Train | Count]
type Screen[R] = Callable[[str, R], None]


class Question(NamedTuple):
    step: str  # A site unmasks it over one set of sites in all runs, so include the run's id.
    statistics: Sequence[AnyStatistic]
    among: frozenset[str] | None = None  # if the totals may only be over exactly these sites
    allows_dropouts: bool = (
        True  # otherwise each site adds less noise, and a drop-out costs a retry
    )

    def get_min_sites(self, participant_count: int) -> int:
        """The fewest parts over which a sum of `participant_count` sites may be unmasked."""
        if not self.allows_dropouts or participant_count <= SECURE_FROM:
            return max(participant_count, 1)
        return participant_count - max(int(participant_count * DROPOUT_FRACTION), 1)


class Summed[R](NamedTuple):
    replies: Mapping[str, R]
    totals: Totals  # empty if they could not be had
    sites: frozenset[str]  # those in the totals


class Summation(Protocol):
    def exchange[R: Part](
        self, question: Question, request_for: RequestFor, expected: type[R], screen: Screen[R]
    ) -> Summed[R]: ...


type SummationWrapper = Callable[[Summation], Summation]  # for instance, to record each exchange


class OpenSum:
    """Without masks: the coordinator sees each site's part."""

    def __init__(self, federation: Federation) -> None:
        self._federation = federation

    def exchange[R: Part](
        self, question: Question, request_for: RequestFor, expected: type[R], screen: Screen[R]
    ) -> Summed[R]:
        statistics = list(question.statistics)
        min_sites = question.get_min_sites(len(self._federation.members))
        request = Sum(step=question.step, min_sites=min_sites, statistics=statistics)
        fields = {"sum": request if statistics else None}

        def screen_part(site: str, reply: R) -> None:
            screen_vector(reply, statistics)
            if reply.vector is not None and not adds_up(reply.vector, 1):
                raise MalformedError("counts that do not add up")
            screen(site, reply)

        replies = self._federation.gather(
            lambda site: request_for(site).model_copy(update=fields), expected, screen_part
        )
        parts = {site: each.vector for site, each in replies.items() if each.vector is not None}
        if question.among is not None:
            parts = {site: parts[site] for site in question.among & parts.keys()}
        if not parts or question.among not in (None, parts.keys()):
            return Summed(replies, {}, frozenset())
        total = sum(parts.values(), np.zeros(vector_length(statistics), np.uint64))
        return Summed(replies, from_vector(total, statistics), frozenset(parts))


def screen_vector(reply: Part, statistics: Sequence[AnyStatistic]) -> None:
    vector = reply.vector
    if vector is not None and (vector.shape, vector.dtype) != ((vector_length(statistics),), "u8"):
        raise MalformedError("counts of the wrong shape")
