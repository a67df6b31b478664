"""The local engine: the coordinator calls the sites directly, without Flower."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path

from common.protocol import wire
from common.protocol.requests import Request
from common.study import Study
from server_app.coordinator import coordinate
from server_app.federation.summing import SummationWrapper
from server_app.federation.transport import PendingFilter, Transport

type Handler = Callable[[bytes], bytes]


class LocalTransport(Transport):
    """Each node is a function, so it is always online and no timeout applies."""

    def __init__(self, handlers: Sequence[Handler], executor: Executor | None) -> None:
        super().__init__()
        self._handlers = dict(enumerate(handlers, start=1))
        self._map = executor.map if executor else map

    def online(self) -> dict[int, str]:
        return dict.fromkeys(self._handlers, "")

    def _deliver_requests(
        self, requests: Mapping[int, Request], timeout: float, filter_pending: PendingFilter
    ) -> Iterator[tuple[int, bytes]]:
        def call_handler(node: int) -> tuple[int, bytes]:
            return node, self._handlers[node](wire.encode(requests[node]))

        return self._map(call_handler, sorted(filter_pending(set(requests), 0)))


def run_locally(
    handlers: Sequence[Handler],
    study: Study,
    out: Path,
    resume: bool = False,
    executor: Executor | None = None,
    wrap_summation: SummationWrapper | None = None,
) -> None:
    """Coordinate a study over in-process sites.

    Args:
        handlers: For each site, a function from an encoded request to its encoded reply.
        study: The settings.
        out: The run directory.
        resume: Whether to continue from the checkpoint in `out`.
        executor: Calls the handlers concurrently. By default they are called one at a time.
        wrap_summation: Wraps the coordinator's `Summation`, for instance to record it.
    """
    transport = LocalTransport(handlers, executor)
    coordinate(transport, study, out, resume, wrap_summation=wrap_summation)
