"""A SuperLink's state and handlers, with long polls, and the tasks that it has for a SuperExec.

The routes that carry messages call Flower's handlers directly. Its web app, which serves the
others, spends several times as long in its middleware.
"""

import asyncio
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from flwr.common.constant import SUPERLINK_NODE_ID, SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import (
    FLWR_IN_MEMORY_DB_NAME,
    TASK_TOKEN_HEADER,
    TaskType,
)
from flwr.supercore.error import http_error_translator
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.superlink.config_loader import get_federation_manager, get_objectstore_linkstate_factories
from flwr.superlink.main import create_app
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.servicer.fleet import fleet_handlers
from flwr.superlink.servicer.runtime import runtime_handlers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fedlantern.engines.flower import SERVER_TIME_HEADER
from fedlantern.engines.flower.rpc import MEDIA_TYPE

MESSAGE_CALLS = (
    *("pull-messages", "push-messages", "pull-object", "push-object"),
    "confirm-message-received",
)
HOLD_SECONDS = 20  # Flower's own requests time out after 30
MOST_HELD_FOR_THE_APP = 32  # it has 100 connections, and needs some to push

_DIRECT = {f"/v1/runtime/{call}" for call in (*MESSAGE_CALLS, "get-nodes")}
_PROGRAMS: dict[str, str] = {
    TaskType.SERVER_APP: "flwr-serverapp",
    TaskType.SIMULATION: "flwr-simulation",
}

type Topic = int | str  # the id of a node, a message or an object


class Task(NamedTuple):
    id: int
    run_id: int
    program: str
    token: str


class SuperLink:
    """It keeps no database: a run resumes from its own folder, and weights stay off the disk."""

    def __init__(self, *, simulation: bool = False) -> None:
        _, states = get_objectstore_linkstate_factories(
            FLWR_IN_MEMORY_DB_NAME, get_federation_manager(simulation)
        )
        self._app, self._state = create_app(), states.state()
        self._app.state.linkstate_factory = self._app.state.runtime_state_factory = states
        self.secret = secrets.token_hex()
        self._waiting = _Waiters()
        self._recipients: dict[str, int] = {}  # the current run's node ids, by message id
        self._held_for_the_app, self._closed = 0, False

    async def fleet(self, request: Request) -> Response:
        """The answer to a node, whose signature is checked here."""
        response = await http_error_translator(request, self._answer_node)
        if response.status_code == 401:
            response.headers[SERVER_TIME_HEADER] = str(time.time())
        return response

    async def local(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The ASGI app for loopback. It asks for a secret, which Flower's Control API does not."""
        request, expected = Request(scope, receive), f"Bearer {self.secret}".encode()
        answer: ASGIApp = Response(status_code=401)
        if scope["path"].startswith("/v1/runtime/"):
            answer = await self._runtime(request)
        elif secrets.compare_digest(request.headers.get("authorization", "").encode(), expected):
            answer = self._app
        await answer(scope, receive, send)

    async def _runtime(self, request: Request) -> ASGIApp:
        """The answer to a ServerApp, which shows the token of its task."""
        task = self._state.get_task_by_token(request.headers.get(TASK_TOKEN_HEADER, ""))
        if task is None:
            return Response(status_code=401)
        if request.scope["path"] not in _DIRECT:
            return self._app
        return await http_error_translator(request, partial(self._answer_app, task))

    async def _answer_node(self, request: Request) -> Response:
        name, body = await _read(request)
        request.scope["app"], request.state.protobuf_request = self._app, body
        authenticate_node(request)
        if name == "push_messages" and not self._contains_only_replies(body):
            return Response(status_code=403)
        needs_store = name == "pull_messages"
        arguments = [body, self._state, *[self._state.object_store] * needs_store]
        call, awaited = partial(getattr(fleet_handlers, name), *arguments), list[Topic]()
        if name == "pull_messages":
            awaited = [body.node.node_id]
        elif name == "pull_object":
            awaited = [body.object_id]
        return await self._answer(name, body, call, awaited)

    def _contains_only_replies(self, body: Any) -> bool:
        """Whether a node's push replies to the coordinator's messages to that node, and no more.

        Flower lets a node send a message to any other, which would handle it as a request.
        """
        return all(
            message.metadata.dst_node_id == SUPERLINK_NODE_ID
            and self._recipients.get(message.metadata.reply_to_message_id) == body.node.node_id
            for message in body.messages_list
        )

    async def _answer_app(self, task: object, request: Request) -> Response:
        name, body = await _read(request)
        if name == "push_messages":
            for message in body.messages_list:
                self._recipients[message.metadata.message_id] = message.metadata.dst_node_id
        call = partial(getattr(runtime_handlers, name), body, self._state, task)
        if not name.startswith("pull") or self._held_for_the_app >= MOST_HELD_FOR_THE_APP:
            return await self._answer(name, body, call, [])
        awaited = (
            list(body.reply_to_message_ids.vals) if name == "pull_messages" else [body.object_id]
        )
        self._held_for_the_app += 1
        try:
            return await self._answer(name, body, call, awaited)
        finally:
            self._held_for_the_app -= 1

    async def _answer(
        self, name: str, body: Any, call: Callable[[], Any], awaited: list[Topic]
    ) -> Response:
        """A pull that finds nothing is held until a push brings what it awaits."""
        with self._waiting.on(awaited) as woken:
            reply = call()
            if awaited and _is_empty(name, reply) and not self._closed:
                with suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), HOLD_SECONDS)
                reply = call()
        if name == "push_object":
            self._waiting.wake([body.object_id])
        elif name == "push_messages":
            sent = [message.metadata for message in body.messages_list]
            self._waiting.wake(each.reply_to_message_id or each.dst_node_id for each in sent)
        return Response(reply.SerializeToString(), media_type=MEDIA_TYPE)

    def end_poll(self, node_id: int) -> None:
        self._waiting.wake([node_id])

    def close(self) -> None:
        self._closed = True
        self._waiting.wake(None)

    def claim_task(self) -> Task | None:
        wanted = AcquireTaskRequest(supported_task_types=list(_PROGRAMS))
        claim = runtime_handlers.acquire_task(wanted, self._state)
        if not claim.token:
            return None
        return Task(claim.task.task_id, claim.task.run_id, _PROGRAMS[claim.task.type], claim.token)

    def keep_task(self, task: Task) -> bool:
        """Whether it is still wanted. Without this, a slow start would count as a death."""
        return self._state.acknowledge_task_heartbeat(task.id)

    def end_task(self, task: Task, failure_reason: str) -> None:
        """Mark `task` as failed unless it has finished, and delete its run's messages.

        A node cannot acknowledge a message of a finished run, which would block its queue.
        """
        self._state.finish_task(task.id, SubStatus.FAILED, failure_reason)
        self._state.cleanup_run(task.run_id)
        self._recipients.clear()


class _Waiters:
    """Held requests by what they await. The two ports have a thread and an event loop each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._wakers: defaultdict[Topic, set[Callable[[], object]]] = defaultdict(set)

    @contextmanager
    def on(self, topics: list[Topic]) -> Iterator[asyncio.Event]:
        woken = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set)
        with self._lock:
            for topic in topics:
                self._wakers[topic].add(wake)
        try:
            yield woken
        finally:
            with self._lock:
                for topic in topics:
                    self._wakers[topic].discard(wake)
                    if not self._wakers[topic]:
                        del self._wakers[topic]

    def wake(self, topics: Iterable[Topic] | None) -> None:
        """`None` stands for all."""
        with self._lock:
            for topic in self._wakers if topics is None else topics:
                for wake in self._wakers.get(topic, ()):
                    wake()


async def _read(request: Request) -> tuple[str, Any]:
    """The name of the route's handler, and its argument."""
    path = request.scope["path"]
    body = PROTOBUF_REQUEST_TYPES["POST", path].FromString(await request.body())
    return path.rpartition("/")[2].replace("-", "_"), body


def _is_empty(name: str, reply: Any) -> bool:
    if name == "pull_object":
        return bool(reply.object_found and not reply.object_available)
    return not reply.messages_list
