"""A training step and its evaluation on real SuperNodes, beside the stock Flower app."""

import json
import os
import subprocess
import sys
import timeit
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import typer

from benchmarks.against_peer import encode_for_peer, peer_bundle
from benchmarks.datasets import DEFAULT_FOLDER, prepare
from common.study import Study
from fedlantern.engines.flower.control import Control
from fedlantern.engines.processes import flower_process, free_port
from tests.cluster import Cluster

STEP = Study(label="income", budget=0, rounds=20, exchanges=1, epochs=1, hidden=[64])
ROUND = Study(label="income", budget=0, rounds=20)


def peer(settings: dict, folder: Path) -> float:
    """Without TLS or node keys, which favours it."""
    encode_for_peer(settings, folder / "encoded.npz")
    out, port = folder / "peer.json", free_port()
    config = {"data": str(folder / "encoded.npz"), "out": str(out), "rounds": 3, "sites": 2}
    with ExitStack() as running:

        def start(name: str, *command):
            environment = {"FLWR_HOME": folder / name}
            return running.enter_context(
                flower_process(command, folder / f"{name}.log", environment)
            )

        control = Control(port)
        control.await_start(
            start("link", "flower-superlink", "--insecure", "--port", port), folder / "link.log"
        )
        for node in range(2):
            options = (
                "--port",
                free_port(),
                "--node-config",
                f"partition-id={node} num-partitions=2",
            )
            start(
                f"node-{node}",
                "flower-supernode",
                "--insecure",
                "--superlink",
                f"127.0.0.1:{port}",
                *options,
            )
        control.follow(control.start(peer_bundle(config), {}))
    return json.loads(out.read_text())["round_seconds"]


def nvflare(python: Path, folder: Path) -> float:
    """After `peer`, whose encoded rows it reads."""
    command = [python, Path(__file__).with_name("nvflare_peer.py"), folder / "encoded.npz"]
    own = {"PATH": f"{python.parent}:{os.environ['PATH']}", "HOME": folder, "OMP_NUM_THREADS": "1"}
    return float(subprocess.check_output(command, env=own, cwd=folder).split()[-1])


def importing() -> float:
    command = [sys.executable, "-c", "import flwr.clientapp, flwr.serverapp, torch"]
    return min(timeit.repeat(lambda: subprocess.run(command, check=True), repeat=3, number=1))


def ours(
    rows: pd.DataFrame, folder: Path, sites: int, study: Study, *, secure: bool, stock: bool = False
) -> float:
    names = list("ABC"[:sites])
    with Cluster(folder, names) as cluster:
        (folder / "study.toml").write_text(study.changed({"secure_aggregation": secure}).to_toml())
        cluster.server().says("Listening")
        for number, name in enumerate(names):
            rows[number::sites].to_csv(folder / name / "data.csv", index=False)
            (folder / name / "policy.toml").write_text("require-secure-aggregation = false")
            if stock:
                cluster.stock_supernode(name)
            else:
                cluster.site(name, answers=False)
        cluster.run().ends_with(0)
    return pd.read_csv(folder / "run/metrics.csv")["seconds"][1:].median()


def main(data: Path = DEFAULT_FOLDER, nvflare_python: Path | None = None) -> None:
    with TemporaryDirectory() as name:
        scratch = Path(name)
        settings = prepare("adult", data, scratch)
        rows = pd.read_parquet(settings["data"][0])
        brief = STEP.changed({"rounds": 4})
        cases = {
            "stock Flower app, 2 sites": lambda out: peer(settings, scratch),
            "fedlantern site, 2 sites": lambda out: ours(rows, out, 2, STEP, secure=False),
            "the same, masked": lambda out: ours(rows, out, 2, STEP, secure=True),
            "on stock SuperNodes": lambda out: ours(rows, out, 2, brief, secure=False, stock=True),
            "a default round, 3 sites": lambda out: ours(rows, out, 3, ROUND, secure=False),
            "that round, masked": lambda out: ours(rows, out, 3, ROUND, secure=True),
            "importing Flower and PyTorch": lambda out: importing(),
        }
        if nvflare_python:
            cases["NVFlare, 2 sites"] = lambda out: nvflare(nvflare_python, scratch)
        for number, (case, run) in enumerate(cases.items()):
            print(f"{case}: {run(scratch / str(number)):.2f} s", flush=True)


if __name__ == "__main__":
    typer.run(main)
