"""A client for Flower's HTTP APIs, whose request and response bodies are protobuf messages."""

import ssl
from collections.abc import Iterator
from typing import Any

import httpx
from google.protobuf.message import Message

MEDIA_TYPE = "application/protobuf"
TIMEOUT_SECONDS = 30
_FRAME_HEADER_BYTES = 4  # the big-endian length that precedes each message of a stream


class RpcClient(httpx.Client):
    """Calls raise `httpx.HTTPError` for a transport failure or an error status."""

    def __init__(self, address: str, api: str, ca_certificate: bytes | None, **options: Any):
        """Configure the client. It connects at the first call.

        Args:
            address: The SuperLink's `host:port`.
            api: `fleet` or `control`.
            ca_certificate: The only trusted authority, in PEM. `None` disables TLS.
            **options: Passed to `httpx.Client`.
        """
        tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if ca_certificate is not None:
            tls_context.load_verify_locations(cadata=ca_certificate.decode("ascii"))
        super().__init__(
            base_url=f"{'http' if ca_certificate is None else 'https'}://{address}/v1/{api}/",
            verify=tls_context,
            timeout=TIMEOUT_SECONDS,
            **options,
        )
        self.headers["content-type"] = MEDIA_TYPE

    def call_method[T: Message](
        self, name: str, request: Message, response_type: type[T], timeout: float = TIMEOUT_SECONDS
    ) -> T:
        """Post `request` to the route `name`, and parse the response as `response_type`."""
        response = self.post(name, content=request.SerializeToString(), timeout=timeout)
        return response_type.FromString(response.raise_for_status().content)

    def stream_method[T: Message](
        self, name: str, request: Message, response_type: type[T]
    ) -> Iterator[T]:
        """Like `call_method`, for a route that streams its responses. Reads have no timeout."""
        timeout, buffer = httpx.Timeout(TIMEOUT_SECONDS, read=None), b""
        with self.stream(
            "POST", name, content=request.SerializeToString(), timeout=timeout
        ) as response:
            for chunk in response.raise_for_status().iter_bytes():
                buffer += chunk
                while len(buffer) >= (
                    frame_end := _FRAME_HEADER_BYTES + int.from_bytes(buffer[:_FRAME_HEADER_BYTES])
                ):
                    yield response_type.FromString(buffer[_FRAME_HEADER_BYTES:frame_end])
                    buffer = buffer[frame_end:]
