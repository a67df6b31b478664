"""What the network can reach of the SuperLink."""

import base64
from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from common.limits import MAX_MESSAGE_BYTES
from fedlantern.engines.flower import NODE_KEY_HEADER
from fedlantern.engines.flower.superlink import MESSAGE_CALLS, SuperLink

ROUTES = {
    f"/v1/fleet/{name}".encode()
    for name in (
        *("activate-node", "deactivate-node", "send-node-heartbeat", "get-run", "get-fab"),
        *MESSAGE_CALLS,
    )
}
MAX_OBJECT_BYTES = MAX_MESSAGE_BYTES + 2**20
MAX_OTHER_BYTES = 2**20


class Gateway:
    """An ASGI app that passes on only the exact paths that a registered node needs."""

    def __init__(self, superlink: SuperLink) -> None:
        self._superlink, self._known_keys = superlink, set[str]()

    def admit_only(self, public_keys: Iterable[bytes]) -> None:
        """The SuperLink checks signatures. This only keeps strangers from reaching it at all."""
        self._known_keys = {base64.b64encode(key).decode() for key in public_keys}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self.respond(Request(scope, receive))
        await response(scope, receive, send)

    async def respond(self, request: Request) -> Response:
        path = request.scope["raw_path"]  # as sent, so no decoding can turn it into another
        if request.method != "POST" or path not in ROUTES or request.scope["query_string"]:
            return Response(status_code=404)
        if request.headers.get(NODE_KEY_HEADER) not in self._known_keys:
            return Response(status_code=401)
        if "content-length" not in request.headers or "transfer-encoding" in request.headers:
            return Response(status_code=411)
        most = MAX_OBJECT_BYTES if path.endswith(b"/push-object") else MAX_OTHER_BYTES
        if int(request.headers["content-length"]) > most:
            return Response(status_code=413)
        return await self._superlink.fleet(request)
