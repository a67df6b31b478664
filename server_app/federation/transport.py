"""Requests to nodes and their replies, independent of what carries the bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping

from common.protocol import wire
from common.protocol.replies import Refusal, Reply
from common.protocol.requests import Request

type Answer = Reply | wire.MalformedError
type PendingFilter = Callable[[set[int], float], set[int]]


class Transport(ABC):
    """Decodes and counts the replies. A subclass delivers the requests."""

    def __init__(self) -> None:
        # By node: the types and sizes of its replies, until the caller removes them.
        self.receipts: dict[int, list[tuple[str, int]]] = {}

    @abstractmethod
    def online(self) -> dict[int, str]:
        """Return the connected node ids, each with the timestamp of its connection."""

    def exchange(
        self, requests: Mapping[int, Request], timeout: float, filter_pending: PendingFilter
    ) -> dict[int, Answer]:
        """Send each node its request, and collect the replies.

        Args:
            requests: The request for each node id.
            timeout: The seconds to wait for remote nodes.
            filter_pending: Called periodically with the nodes that have not replied and the
                elapsed seconds. Returns those to keep waiting for.

        Returns:
            The reply of each node that replied within `timeout`, or the error in decoding it.
        """
        return {
            node: self._decode_reply(node, reply) if isinstance(reply, bytes) else reply
            for node, reply in self._deliver_requests(requests, timeout, filter_pending)
        }

    @abstractmethod
    def _deliver_requests(
        self, requests: Mapping[int, Request], timeout: float, filter_pending: PendingFilter
    ) -> Iterator[tuple[int, bytes | Refusal]]:
        """Yield node ids with their encoded replies, or a `Refusal` for a permanent failure."""

    def _decode_reply(self, node: int, payload: bytes) -> Answer:
        answer: Answer
        try:
            answer = wire.decode(payload, wire.REPLY)
        except wire.MalformedError as error:
            answer = wire.MalformedError(f"a reply that is {error}")
        self.receipts.setdefault(node, []).append(
            (getattr(answer, "type", "malformed"), len(payload))
        )
        return answer
