"""Flower's Ray simulation on a SuperLink of our own, for `--engine flower` and `flwr run`."""

import importlib.util
import os
import secrets
import site
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w
import torch
from flwr.app import UserConfig

from common.errors import RunFailedError, UserError
from common.imports import missing_extra
from common.limits import cores
from fedlantern.engines.flower import flower_logging_to
from fedlantern.engines.flower.command import log_in
from fedlantern.engines.flower.control import Control
from fedlantern.engines.flower.superlink import SuperLink
from fedlantern.engines.processes import guarded
from fedlantern.engines.serving import listen, serving
from fedlantern.engines.superexec import executing_tasks


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise UserError(
            "Flower's simulation needs Ray, which has no build for this Python: use Python 3.14."
            if sys.version_info >= (3, 15)
            else missing_extra("Flower's simulation", "simulation")
        )


def run_on_ray(sites: int, config: UserConfig, bundle: bytes) -> None:
    with _superlink() as (control, _):
        control.follow(control.start(bundle, config, _resources(sites)))


def flwr_run(
    app: Path, sites: int, config: UserConfig, federation: UserConfig, stream: bool
) -> None:
    """Flower's own command on the app in a folder, followed to the end of its run."""
    defaults = {key.replace("_", "-"): value for key, value in _resources(sites).items()}
    with _superlink() as (control, environment):
        command = ["flwr", "run", str(app), *["--stream"] * stream]
        for option, values in {
            "run-config": config,
            "federation-config": defaults | federation,
        }.items():
            file = Path(environment["HOME"], f"{option}.toml")
            file.write_text(tomli_w.dumps(values), "utf-8")
            command += [f"--{option}", str(file)]
        if subprocess.run(command, env=environment).returncode or not (runs := control.runs()):
            raise RunFailedError("`flwr run` failed.")
        control.follow(runs[0], quietly=stream)


def _resources(sites: int) -> dict[str, Any]:
    workers = min(sites, cores())
    return {
        "num_supernodes": sites,
        "init_args_num_cpus": workers,
        "client_resources_num_cpus": 1,
        "client_resources_num_gpus": 0.99 / workers if torch.cuda.is_available() else 0.0,
    }


@contextmanager
def _superlink() -> Iterator[tuple[Control, dict[str, str]]]:
    """A SuperLink for the length of the block, and an environment in which `flwr` uses it."""
    require_ray()
    superlink = SuperLink(simulation=True)
    # Ray's sockets go in here, and a socket's path must be short.
    with TemporaryDirectory(prefix="fl-", dir="/tmp") as scratch, listen("127.0.0.1", 0) as local:
        home, port = Path(scratch), local.getsockname()[1]
        address, environment = f"127.0.0.1:{port}", _private_environment(home)
        log_in(home / "flwr", address, superlink.secret)
        connection = ["--runtime-api-address", address, "--insecure"]
        with (
            flower_logging_to(home / "superlink.log"),
            serving(superlink.local, local),
            executing_tasks(superlink, connection, home, environment),
        ):
            yield Control(port, secret=superlink.secret), guarded(environment)


def _private_environment(home: Path) -> dict[str, object]:
    # Without this file in its home folder, Ray probes cloud providers' metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        "FLWR_HOME": home / "flwr",
        "RAY_ADDRESS": "local",  # or it would join a cluster that runs, or once ran, here
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_TMPDIR": home,
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"),
    }
