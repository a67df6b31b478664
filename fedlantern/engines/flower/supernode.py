"""A client of Flower's Fleet API that calls a function instead of starting a ClientApp process."""

import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import ECDSA, EllipticCurvePrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.app import Error, Message, RecordDict
from flwr.common.serde import message_to_proto
from flwr.proto import fab_pb2, fleet_pb2, heartbeat_pb2, message_pb2, node_pb2, run_pb2
from flwr.supercore.inflatable import inflatable_object, inflatable_protobuf_utils, inflatable_utils

from common.protocol.envelope import INVALID_BUNDLE_CODE, unwrap, wrap
from fedlantern.engines.flower import NODE_KEY_HEADER
from fedlantern.engines.flower.rpc import RpcClient

HEARTBEAT_INTERVAL_SECONDS = 30  # the SuperLink marks a node offline after two intervals
HEARTBEAT_PERIOD_SECONDS = 15  # shorter, so that a failed heartbeat is retried before then
STATUS_TIMEOUT_SECONDS = 3  # of a heartbeat or a deactivation, since both delay shutdown
MIN_POLL_SECONDS = 1  # between polls that yield no work


class SuperNode:
    """A failed request raises `httpx.HTTPError` and is not retried.

    The caller reconnects, upon which the coordinator repeats its pending request.
    """

    def __init__(self, address: str, ca_certificate: bytes, key: EllipticCurvePrivateKey) -> None:
        self._key = key
        self._public_key = key.public_key().public_bytes(
            Encoding.PEM, PublicFormat.SubjectPublicKeyInfo
        )
        self._client = RpcClient(address, "fleet", ca_certificate, auth=self._sign_request)

    def close(self) -> None:
        self._client.close()

    def deactivate(self, node_id: int) -> None:
        """Mark `node_id` offline, if it is not. Until then the SuperLink refuses to activate it."""
        request = fleet_pb2.DeactivateNodeRequest(node_id=node_id)
        with suppress(httpx.HTTPStatusError):
            self._client.call_method(
                "deactivate-node", request, fleet_pb2.DeactivateNodeResponse, STATUS_TIMEOUT_SECONDS
            )

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Keep the node online for the duration of the block."""
        request = fleet_pb2.ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=HEARTBEAT_INTERVAL_SECONDS
        )
        response = self._client.call_method(
            "activate-node", request, fleet_pb2.ActivateNodeResponse
        )
        connection, stopped = Connection(self._client, response.node_id), threading.Event()
        thread = threading.Thread(target=connection.send_heartbeats, args=[stopped], daemon=True)
        thread.start()
        try:
            yield connection
        finally:
            stopped.set()
            thread.join()  # a later heartbeat would reactivate the node
            with suppress(httpx.HTTPError):
                self.deactivate(connection.node_id)

    def _sign_request(self, request: httpx.Request) -> httpx.Request:
        timestamp = datetime.now(UTC).isoformat()
        signature = self._key.sign(timestamp.encode(), ECDSA(SHA256()))
        request.headers[NODE_KEY_HEADER] = b64encode(self._public_key).decode()
        request.headers["flwr-timestamp"] = timestamp
        request.headers["flwr-signature"] = b64encode(signature).decode()
        return request


class Connection:
    """The calls of an activated node."""

    def __init__(self, client: RpcClient, node_id: int) -> None:
        self.node_id, self._node = node_id, node_pb2.Node(node_id=node_id)
        self._call = client.call_method

    def send_heartbeats(self, stopped: threading.Event) -> None:
        """Send a heartbeat every `HEARTBEAT_PERIOD_SECONDS` until `stopped` is set."""
        request = heartbeat_pb2.SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_INTERVAL_SECONDS
        )
        response_type = heartbeat_pb2.SendNodeHeartbeatResponse
        while not stopped.wait(HEARTBEAT_PERIOD_SECONDS):
            with suppress(httpx.HTTPError):
                self._call("send-node-heartbeat", request, response_type, STATUS_TIMEOUT_SECONDS)

    def serve(self, handle: Callable[[bytes], bytes], accepts: Callable[[bytes], bool]) -> None:
        """Reply to messages until a request fails.

        Args:
            handle: Maps a request's payload to the reply's payload.
            accepts: Given a run's app bundle, whether to handle that run's messages. The bundle
                is never executed.
        """
        is_accepted: dict[int, bool] = {}
        while True:
            next_poll_time = time.monotonic() + MIN_POLL_SECONDS
            try:
                while request := self._pull_message():
                    if (run_id := request.metadata.run_id) not in is_accepted:
                        is_accepted[run_id] = accepts(self._download_bundle(run_id))
                    self._push_reply(
                        request,
                        wrap(handle(unwrap(request.content)))
                        if is_accepted[run_id]
                        else Error(INVALID_BUNDLE_CODE, "The app bundle is not approved."),
                    )
            except httpx.HTTPStatusError as error:
                if error.response.status_code != httpx.codes.FORBIDDEN:  # the run has ended
                    raise
            time.sleep(max(0, next_poll_time - time.monotonic()))

    def _pull_message(self) -> Message | None:
        """Download and acknowledge the oldest pending message, if there is one."""
        request = fleet_pb2.PullMessagesRequest(node=self._node)
        response = self._call("pull-messages", request, fleet_pb2.PullMessagesResponse)
        if not response.messages_list:
            return None
        run_id, tree = response.messages_list[0].metadata.run_id, response.message_object_trees[0]
        pull_object = partial(
            self._call, "pull-object", response_type=message_pb2.PullObjectResponse
        )
        confirm_receipt = partial(
            self._call,
            "confirm-message-received",
            response_type=message_pb2.ConfirmMessageReceivedResponse,
        )
        message = inflatable_utils.pull_and_inflate_object_from_tree(
            tree,
            inflatable_protobuf_utils.make_pull_object_fn_protobuf(pull_object, self._node, run_id),
            inflatable_protobuf_utils.make_confirm_message_received_fn_protobuf(
                confirm_receipt, self._node, run_id
            ),
            return_type=Message,
        )
        vars(message.metadata)["_message_id"] = tree.object_id  # `Metadata` has no setter for it
        return message

    def _download_bundle(self, run_id: int) -> bytes:
        run_request = run_pb2.GetRunRequest(node=self._node, run_id=run_id)
        run = self._call("get-run", run_request, run_pb2.GetRunResponse).run
        fab_request = fab_pb2.GetFabRequest(node=self._node, hash_str=run.fab_hash, run_id=run_id)
        return self._call("get-fab", fab_request, fab_pb2.GetFabResponse).fab.content

    @inflatable_object.no_object_id_recompute()  # or each use of an id hashes the payload again
    def _push_reply(self, request: Message, content: RecordDict | Error) -> None:
        reply = Message(content, reply_to=request, ttl=request.metadata.ttl)
        tree = inflatable_object.get_object_tree(reply)
        # The content is uploaded separately, as the objects of `tree`.
        header = message_to_proto(reply)
        if reply.has_content():
            header.content.Clear()
        header.metadata.message_id = tree.object_id
        push_request = fleet_pb2.PushMessagesRequest(
            node=self._node, messages_list=[header], message_object_trees=[tree]
        )
        response = self._call("push-messages", push_request, fleet_pb2.PushMessagesResponse)
        push_object = partial(
            self._call, "push-object", response_type=message_pb2.PushObjectResponse
        )
        inflatable_utils.push_objects(
            inflatable_object.get_all_nested_objects(reply),
            inflatable_protobuf_utils.make_push_object_fn_protobuf(
                push_object, self._node, request.metadata.run_id, response.session_id
            ),
            object_ids_to_push=set(response.objects_to_push),
        )
