"""The transport over a Flower Grid, with a timeout and retries."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice
from queue import Empty, SimpleQueue

from flwr.app import Context, Message, Metadata
from flwr.serverapp import Grid

from common.errors import RefusalCode
from common.protocol import wire
from common.protocol.envelope import INVALID_BUNDLE_CODE, MESSAGE_TYPE, unwrap, wrap
from common.protocol.replies import Refusal
from common.protocol.requests import Request
from server_app.federation.transport import PendingFilter, Transport

ROLL_CALL_SECONDS = 2.0
PUSHED_AT_ONCE = 32
SECONDS_A_PULL = 0.004  # so that many sites' threads together do not crowd the SuperLink
# By Flower's error codes, which it does not make public: the ClientApp could not be loaded, it
# raised an exception, or the bundle was refused.
LASTING_ERRORS: dict[int, RefusalCode] = {
    1: "internal",
    2: "internal",
    INVALID_BUNDLE_CODE: "unknown-code",
}


class GridTransport(Transport):
    """Sends each request as one Flower message."""

    def __init__(self, grid: Grid, context: Context) -> None:
        super().__init__()
        self._grid, self._context = grid, context

    def online(self) -> dict[int, str]:
        return {node.node_id: node.last_activated_at for node in self._grid.get_nodes()}

    def _deliver_requests(
        self, requests: Mapping[int, Request], timeout: float, filter_pending: PendingFilter
    ) -> Iterator[tuple[int, bytes | Refusal]]:
        """Requests are idempotent, so one is resent after a transient error or a reconnection."""
        started = next_roll_call = time.monotonic()
        sent_during: dict[int, str] = {}
        missing = set(requests)
        with closing(_Inbox(self._grid, started + timeout)) as inbox:
            while missing and (now := time.monotonic()) < started + timeout:
                if now >= next_roll_call:
                    next_roll_call = now + ROLL_CALL_SECONDS
                    missing = filter_pending(missing, now - started)
                    online = self.online()
                    due = {
                        node: requests[node]
                        for node, since in online.items()
                        if node in missing and sent_during.get(node) != since
                    }
                    for node, message_id in self._push(due, started + timeout - now):
                        sent_during[node] = online[node]
                        inbox.expect(node, message_id)
                for node, reply in inbox.take(until=min(next_roll_call, started + timeout)):
                    if (answer := _read_reply(reply)) is not None:
                        yield node, answer
                        missing.discard(node)
                    elif not inbox.expects(node):
                        sent_during.pop(node, None)

    def _push(self, requests: Mapping[int, Request], lifetime: float) -> Iterator[tuple[int, str]]:
        """The node and id of each message that the grid takes. A few at a time bound the memory."""
        left = iter(requests.items())
        while batch := [self._message(*each, lifetime) for each in islice(left, PUSHED_AT_ONCE)]:
            taken = set(self._grid.push_messages(batch))
            for sent in (message.metadata for message in batch):
                if sent.message_id in taken:
                    yield sent.dst_node_id, sent.message_id

    def _message(self, node: int, request: Request, lifetime: float) -> Message:
        metadata = Metadata(
            run_id=self._context.run_id,
            message_id="",
            src_node_id=self._context.node_id,
            dst_node_id=node,
            reply_to_message_id="",
            group_id="",
            created_at=time.time(),
            ttl=lifetime + ROLL_CALL_SECONDS,
            message_type=MESSAGE_TYPE,
        )
        return Message(content=wrap(wire.encode(request)), metadata=metadata)  # type: ignore[call-overload,no-any-return]


def _read_reply(message: Message) -> bytes | Refusal | None:
    """Return `None` for a transient error. An error's text may quote a cell, so it is not read."""
    if not message.has_error():
        return unwrap(message.content)
    code = LASTING_ERRORS.get(message.error.code)
    return code and Refusal(code=code)


class _Inbox:
    """Each reply is fetched by a thread of its own.

    Flower's pull waits for the rest of a reply that is half sent, for as long as its node is gone.
    """

    def __init__(self, grid: Grid, deadline: float) -> None:
        self._grid, self._deadline, self._closed = grid, deadline, threading.Event()
        self._arrivals: SimpleQueue[tuple[int, Message | Exception]] = SimpleQueue()
        self._expected: list[int] = []  # a node for each reply

    def expect(self, node: int, message_id: str) -> None:
        self._expected.append(node)
        threading.Thread(target=self._fetch, args=(node, message_id), daemon=True).start()

    def expects(self, node: int) -> bool:
        return node in self._expected

    def take(self, until: float) -> Iterator[tuple[int, Message]]:
        """The replies that are here, or else the first to come before `until`."""
        with suppress(Empty):
            while True:
                node, arrival = self._arrivals.get(timeout=max(0, until - time.monotonic()))
                if isinstance(arrival, Exception):
                    raise arrival
                self._expected.remove(node)
                yield node, arrival
                until = 0

    def close(self) -> None:
        self._closed.set()

    def _fetch(self, node: int, message_id: str) -> None:
        started = asked = time.monotonic()
        try:
            while not (replies := list(self._grid.pull_messages([message_id]))):
                pause = min((asked - started) / 20, 0.5) + len(self._expected) * SECONDS_A_PULL
                # Our own server holds a pull until the reply comes, which leaves none to wait.
                if self._closed.wait(asked + pause - time.monotonic()):
                    return
                asked = time.monotonic()
            self._arrivals.put((node, replies[0]))
        except Exception as error:
            if time.monotonic() < self._deadline:  # Flower fails on a message that has expired
                self._arrivals.put((node, error))
