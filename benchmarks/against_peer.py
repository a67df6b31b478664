"""Fedlantern beside a stock Flower app: fully labelled Adult, 10 sites, 20 passes in 20 exchanges.

It starts Ray, so run it in a network namespace: see benchmarks/README.md.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tomli_w
import typer
from flwr.cli.build import build_fab_from_files
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.bytecode import compile_source
from benchmarks.datasets import DEFAULT_FOLDER, prepare
from fedlantern.engines.ray import run_on_ray

SITES, EXCHANGES = 10, 20


def encode_for_peer(settings: dict, file: Path) -> None:
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
        sparse_threshold=0,
    )
    arrays = {}
    for part, path in {"train": settings["data"][0], "test": settings["test"]}.items():
        rows = pd.read_parquet(path)
        arrays[f"y_{part}"] = (rows.pop("income") == ">50K").to_numpy(np.int64)
        encode = encoder.fit_transform if part == "train" else encoder.transform
        arrays[f"x_{part}"] = encode(rows).astype(np.float32)
    np.savez(file, **arrays)


def peer_bundle(config: dict) -> bytes:
    components = {"serverapp": "peer:server", "clientapp": "peer:client"}
    app = {"publisher": "benchmark", "components": components, "config": config}
    manifest = {"project": {"name": "peer", "version": "1.0.0"}, "tool": {"flwr": {"app": app}}}
    files = {"peer.py": Path(__file__).with_name("peer.py")}
    return build_fab_from_files(files | {"pyproject.toml": tomli_w.dumps(manifest).encode()})[0]


def time_peer(encoded: Path, out: Path) -> dict:
    """The clock starts after this process's own imports, which favours the peer."""
    config = {"data": str(encoded), "out": str(out), "rounds": EXCHANGES, "sites": SITES}
    started = time.monotonic()
    run_on_ray(SITES, {}, peer_bundle(config))
    return {"seconds": time.monotonic() - started} | json.loads(out.read_text())


def time_ours(settings: dict, out: Path, engine: str, exchanges: int, *changes: str) -> dict:
    command = [sys.executable, "-m", "fedlantern", "simulate", *settings["data"], "--out", out]
    command += ["--test", settings["test"], "--label", "income", "--sites", SITES]
    command += ["--initial", "100%", "--budget", 0]
    schedule = [f"rounds={EXCHANGES // exchanges}", f"exchanges={exchanges}", f"epochs={exchanges}"]
    command += [f"--set={each}" for each in (*schedule, "hidden=[64]", *changes)]
    started = time.monotonic()
    subprocess.run([*map(str, command), "--engine", engine], check=True, capture_output=True)
    seconds, metrics = time.monotonic() - started, pd.read_csv(out / "metrics.csv")
    return {
        "seconds": seconds,
        "accuracy": metrics["accuracy"].iloc[-1],
        "round_seconds": metrics["seconds"][1:].median() / exchanges,
    }


def main(data: Path = DEFAULT_FOLDER, repeats: int = 3) -> None:
    compile_source()
    with TemporaryDirectory() as name:
        scratch = Path(name)
        settings = prepare("adult", data, scratch)
        encode_for_peer(settings, scratch / "encoded.npz")
        contenders = {
            "stock Flower app, on Ray": lambda out: time_peer(scratch / "encoded.npz", out),
            "local, explaining every exchange": lambda out: time_ours(settings, out, "local", 1),
            "local, every fourth (default)": lambda out: time_ours(settings, out, "local", 4),
            "Ray, explaining every exchange": lambda out: time_ours(settings, out, "flower", 1),
            "Ray, every fourth (default)": lambda out: time_ours(settings, out, "flower", 4),
            "local, with the ensemble": lambda out: time_ours(
                settings, out, "local", 4, "hidden=[]"
            ),
            # These two show how little faster explaining could gain.
            "Ray, explaining nothing": lambda out: time_ours(
                settings, out, "flower", 4, "explain=false"
            ),
            "local, one exchange": lambda out: time_ours(settings, out, "local", 1, "rounds=1"),
        }
        runs = [
            {"app": app} | run(scratch / f"{repeat}-{number}")
            for repeat in range(repeats)
            for number, (app, run) in enumerate(contenders.items())
        ]
    print(pd.DataFrame(runs).groupby("app", sort=False).median().round(4).to_string())


if __name__ == "__main__":
    typer.run(main)
