"""Who may reach the labelling page: this machine's own addresses, with the secret, first-hand."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 16_384

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data: blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def guarded(app: ASGIApp, secret: str) -> ASGIApp:
    """`app`, under the path /secret/."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(Request(scope), secret)
        await (refusal or app)({**scope, "root_path": f"/{secret}"}, receive, send_with_headers)

    return guard


def _refusal(request: Request, secret: str) -> PlainTextResponse | None:
    headers, host = request.headers, request.headers.get("host", "")
    first_segment, _, rest = request.scope["path"][1:].partition("/")
    if not _OWN_HOST.fullmatch(host):  # a name that an attacker has pointed at 127.0.0.1
        return PlainTextResponse("Open this page at 127.0.0.1 or localhost.", 403)
    if not secrets.compare_digest(first_segment.encode(), secret.encode()):
        return PlainTextResponse("Open the whole address that `fedlantern site` printed.", 403)
    follows_link = (
        headers.get("sec-fetch-dest") == "document" and request.method == "GET" and not rest
    )
    foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if (foreign and not follows_link) or headers.get("origin") not in (None, f"http://{host}"):
        return PlainTextResponse("Requests from other sites are refused.", 403)
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return PlainTextResponse("The request is too large.", 413)
    return None
