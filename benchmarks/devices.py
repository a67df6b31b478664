"""Whole studies on CUDA and on the CPU, and whether a seed repeats on each."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import typer

import fedlantern
from benchmarks.lone_site import KINDS, made_up
from benchmarks.tables import markdown


def main(rows: int = 10_000, devices: str = "cuda,cpu", labelled: bool = False) -> None:
    lines, settings = {}, {"sites": 4, "rounds": 5, "encoder": "none"}
    settings |= {"initial": "100%", "budget": 0} if labelled else {}
    for kind in KINDS:
        for device in devices.split(","):
            with TemporaryDirectory() as folder:
                (source, own), results = made_up(kind, rows, Path(folder)), []
                for out in Path(folder, "warm-up"), Path(folder, "timed"):
                    started = time.monotonic()
                    run = fedlantern.simulate(source, out=out, device=device, **own, **settings)
                    seconds = time.monotonic() - started
                    results.append(
                        [(out / f).read_bytes() for f in ("model.safetensors", "prior.csv")]
                    )
                lines[f"{kind}, {device}"] = {
                    "seconds": round(seconds, 1),
                    "accuracy": run.metrics["accuracy"].iloc[-1],
                    "same weights": results[0][0] == results[1][0],
                    "same prior": results[0][1] == results[1][1],
                }
    print(markdown(pd.DataFrame(lines).T))


if __name__ == "__main__":
    typer.run(main)
