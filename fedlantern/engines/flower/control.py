"""A SuperLink's Control API on loopback: starting the app there, and following it."""

import hashlib
import logging
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx
from flwr.app import UserConfig
from flwr.common.serde import user_config_to_proto
from flwr.proto import control_pb2 as control
from flwr.proto.federation_config_pb2 import SimulationConfig

from common.errors import RunFailedError, UserError
from common.progress import FAILURE, MISTAKE, PREFIX
from fedlantern.engines.flower.rpc import RpcClient

log = logging.getLogger("fedlantern.engine")

START_SECONDS = 120


class Control:
    def __init__(self, port: int, authority: Path | None = None, secret: str = "") -> None:
        self._client = RpcClient(
            f"127.0.0.1:{port}",
            "control",
            authority.read_bytes() if authority else None,
            headers={"authorization": f"Bearer {secret}"} if secret else {},
            trust_env=False,  # a proxy would receive `secret`
        )

    def answers(self) -> bool:
        try:
            self.runs()
        except httpx.HTTPError:
            return False
        return True

    def await_start(self, superlink: subprocess.Popen[bytes], log_file: Path) -> None:
        deadline = time.monotonic() + START_SECONDS
        while superlink.poll() is None and time.monotonic() < deadline:
            if self.answers():
                return
            time.sleep(0.1)
        raise RunFailedError(f"Flower's SuperLink did not start:\n{log_file.read_text()[-2000:]}")

    def start(
        self, bundle: bytes, config: UserConfig, simulation: Mapping[str, Any] | None = None
    ) -> int:
        request = control.StartRunRequest(
            override_config=user_config_to_proto(config),
            override_federation_config=SimulationConfig(**simulation) if simulation else None,
        )
        request.fab.hash_str, request.fab.content = hashlib.sha256(bundle).hexdigest(), bundle
        return self._client.call_method("start-run", request, control.StartRunResponse).run_id

    def runs(self) -> list[int]:
        return list(self._list_runs().run_dict)

    def active_runs(self) -> list[int]:
        runs = self._list_runs().run_dict
        return [run_id for run_id, run in runs.items() if run.status.status != "finished"]

    def _list_runs(self, run_id: int | None = None) -> control.ListRunsResponse:
        request = control.ListRunsRequest(run_id=run_id)
        return self._client.call_method("list-runs", request, control.ListRunsResponse)

    def stop_all(self) -> bool:
        """Whether any run was going."""
        for run_id in (active := self.active_runs()):
            request = control.StopRunRequest(run_id=run_id)
            self._client.call_method("stop-run", request, control.StopRunResponse)
        return bool(active)

    def register(self, public_key: bytes) -> int:
        request = control.RegisterNodeRequest(public_key=public_key)
        response = self._client.call_method("register-node", request, control.RegisterNodeResponse)
        return response.node_id

    def unregister(self, node: int) -> None:
        request = control.UnregisterNodeRequest(node_id=node)
        self._client.call_method("unregister-node", request, control.UnregisterNodeResponse)

    def online_nodes(self) -> set[int]:
        request = control.ListNodesRequest()
        nodes = self._client.call_method(
            "list-nodes", request, control.ListNodesResponse
        ).nodes_info
        return {node.node_id for node in nodes if node.status == "online"}

    def follow(self, run_id: int, *, quietly: bool = False) -> None:
        """Pass on the run's progress until it ends, and raise what it raised."""
        unfinished_line, request = "", control.StreamLogsRequest(run_id=run_id)
        try:
            for chunk in self._client.stream_method(
                "stream-logs", request, control.StreamLogsResponse
            ):
                *lines, unfinished_line = (unfinished_line + chunk.log_output).split("\n")
                for line in lines:
                    if PREFIX in line and not quietly:
                        log.info("%s", line.partition(PREFIX)[2])
            runs = self._list_runs(run_id)
        except httpx.TransportError:
            raise RunFailedError("Flower's SuperLink went away. --resume goes on.") from None
        status = runs.run_dict[run_id].status
        if MISTAKE in status.details:
            raise UserError(status.details.partition(MISTAKE)[2])
        if status.sub_status != "completed":
            why = status.details.rpartition(FAILURE)[2]
            raise RunFailedError(why or f"The run was {status.sub_status}.")
