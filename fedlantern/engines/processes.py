"""Starting Flower's programs so that they neither report home nor outlive us."""

import os
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.request import getproxies_environment

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback, on Linux too
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def guarded(environment: Mapping[str, object]) -> dict[str, str]:
    """Our environment and `environment`, as every one of Flower's programs gets it."""
    # Flower starts its other programs by name, and our environment need not be activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    # A proxy would be sent their calls on loopback, secrets and all.
    direct = ",".join(filter(None, [getproxies_environment().get("no"), "127.0.0.1"]))
    variables = os.environ | QUIET | {"PATH": path, "no_proxy": direct}
    return variables | {name: str(value) for name, value in environment.items()}


@contextmanager
def flower_process(
    command: Sequence[object], log: Path, environment: Mapping[str, object]
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` for the length of the block, and then end all that it started."""
    if log.exists():
        log.replace(log.with_suffix(".previous.log"))
    with log.open("wb") as output:
        supervisor = subprocess.Popen(
            [
                sys.executable,
                "-P",
                str(Path(__file__).with_name("supervisor.py")),
                *map(str, command),
            ],
            env=guarded(environment),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    with supervisor:  # leaving closes its standard input, and waits
        yield supervisor
