"""The coordinator's view of a run: each exchange's request, replies and unmasked totals."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from common.data.labels import UNLABELLED
from common.protocol.replies import Part, Update
from common.protocol.requests import Count, Train
from common.protocol.statistics import AnyStatistic
from common.protocol.statistics.protocol import Statistic
from common.protocol.statistics.snapshot import Snapshot, SnapshotName
from common.protocol.statistics.training import WeightChange
from common.protocol.statistics.vectors import Amount, Totals, adds_up, from_vector
from server_app.federation.summing import Question, RequestFor, Screen, Summation, Summed


@dataclass(frozen=True)
class Observation:
    """The totals of one exchange over `sites`: the federation, or one site without masks."""

    step: int  # of the latest training exchange
    request: Train | Count
    statistics: Sequence[AnyStatistic]
    sites: frozenset[str]
    totals: Totals
    label_counts: Mapping[str, int]  # by site, the labels that it trained on in this exchange
    # By site and name, the held-out rows' predictions, which follow from features and weights.
    snapshots: Mapping[tuple[str, SnapshotName], Snapshot]


class TranscriptRecorder:
    """A `Summation` that forwards each exchange and records what it shows the coordinator."""

    def __init__(self, load_snapshot: Callable[[str, str, SnapshotName], Snapshot]) -> None:
        """`load_snapshot` takes a site, a run and a name. The labels in its result are erased."""
        self._load_snapshot = load_snapshot
        self._snapshots: dict[tuple[str, SnapshotName], Snapshot] = {}
        self.observations: list[Observation] = []
        self.round = self.step = 0  # of the exchange in progress

    def wrap_summation(self, summation: Summation) -> Summation:
        self._summation = summation
        return self

    def exchange[R: Part](
        self, question: Question, request_for: RequestFor, expected: type[R], screen: Screen[R]
    ) -> Summed[R]:
        requests = []

        def record_request(site: str) -> Train | Count:
            requests.append(request := request_for(site))
            if isinstance(request, Train):
                self.round, self.step = request.round, request.step
            return request

        summed = self._summation.exchange(question, record_request, expected, screen)
        if requests:  # they differ only in each site's quota and review
            self._record_exchange(requests[0], question, summed)
        return summed

    def _record_exchange[R: Part](
        self, request: Train | Count, question: Question, summed: Summed[R]
    ) -> None:
        if request.snapshot:
            self._snapshots, name = dict(self._snapshots), request.snapshot.name
            for site in summed.replies:
                snapshot = self._load_snapshot(site, request.run, name)
                erased = {"labels": np.full_like(snapshot.labels, UNLABELLED), "digest": ""}
                self._snapshots[site, name] = snapshot.model_copy(update=erased)
        label_counts = {
            site: reply.trained_on
            for site, reply in summed.replies.items()
            if isinstance(reply, Update)
        }
        federated = Observation(
            step=self.step,
            request=request,
            statistics=question.statistics,
            sites=summed.sites,
            totals=summed.totals,
            label_counts=label_counts,
            snapshots=self._snapshots,
        )
        self.observations += [
            replace(federated, sites=sites, totals=totals)
            for sites, totals in _read_unmasked_parts(request, question, summed.replies)
        ] or [federated]
        self.observations += [
            replace(
                federated,
                statistics=request.site_statistics,
                sites=frozenset([site]),
                totals=from_vector(reply.site_vector, request.site_statistics),
            )
            for site, reply in summed.replies.items()
            if reply.site_vector is not None
        ]


def _read_unmasked_parts(
    request: Train | Count, question: Question, replies: Mapping[str, Part]
) -> Iterator[tuple[frozenset[str], Totals]]:
    """Each site's own statistics and weight change, if it sent them without a mask."""
    for site, reply in replies.items():
        totals: dict[type[Statistic], Amount] = {}
        if reply.vector is not None and adds_up(reply.vector, 1):
            totals |= from_vector(reply.vector, question.statistics)
        if isinstance(reply, Update) and reply.weights and request.weights:
            change = reply.weights.joined - request.weights.joined.astype(np.float64)
            totals[WeightChange] = Amount(change * reply.trained_on)
        if totals:
            yield frozenset([site]), totals
