"""Rule accuracy and fidelity under the Fed-MADS paper's protocol, as means over the curve."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from sklearn.model_selection import train_test_split

import fedlantern
from benchmarks.datasets import DEFAULT_FOLDER, mimic_rows
from benchmarks.tables import markdown
from common.formats.status import is_finished
from fedlantern.engines.workers import worker_pool

PROTOCOL = {"sites": 10, "initial": "5%", "budget": 5, "rounds": 10, "threads": 1}
# The paper has no minimum count. With one, sites withhold some of the counts behind these figures.
SYSTEMS = {
    "default": {"min_count": 1},
    "concepts": {"min_count": 1, "network": "concepts"},
    "concepts, random labels": {"min_count": 1, "network": "concepts", "strategy": "random"},
}
FIGURES = ["accuracy", "rule_accuracy", "rule_macro_f1", "rule_fidelity", "rule_length"]


def even_or_odd(data: Path, out: Path) -> pd.DataFrame:
    """The concepts are the digits, as read by a network that has seen only the other 10,000."""
    mnist = np.load(data / "mnist/mnist.npz")
    np.savez(out / "digits.npz", x_train=mnist["x_test"], y_train=mnist["y_test"])
    whole = {"sites": 1, "initial": "100%", "budget": 0, "rounds": 5, "explain": False}
    reader = fedlantern.simulate(
        out / "digits.npz", out=out / "digits", resume=True, encoder="none", **whole
    )
    digits = pd.get_dummies(reader.predict(mnist["x_train"]), prefix="digit", dtype=int)
    return digits.assign(label=np.where(mnist["y_train"] % 2, "odd", "even"))


def democracies(data: Path, out: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "vdem/vdem.csv").query("year > 2000").loc[:, "v2x_polyarchy":]
    return (rows > 0.5).astype(int).rename(columns={"v2x_polyarchy": "label"})


SETS = {
    "MNIST even/odd": even_or_odd,
    "MIMIC-II": lambda data, out: mimic_rows(data).rename(columns={"died": "label"}),
    "V-Dem": democracies,
    "credit card": lambda data, out: pd.read_csv(data / "creditcard/creditcard.csv.gz").rename(
        columns={"Class": "label"}
    ),
}


def curve(file: Path, seed: int, validation: bool, settings: dict, folder: Path) -> pd.Series:
    if not is_finished(folder):
        rows = pd.read_parquet(file)
        rows = train_test_split(rows, train_size=0.85, random_state=seed)[0]
        settings = PROTOCOL | settings | {"seed": seed, "resume": True, "validation": validation}
        fedlantern.simulate(rows, "label", test_share=15 / 85, out=folder, **settings)
    return pd.read_csv(folder / "metrics.csv")[FIGURES].mean()


def main(
    data: Path = DEFAULT_FOLDER,
    out: Path = Path("runs/rules"),
    seeds: int = 3,
    validation: Annotated[bool, typer.Option(help="Score on training rows, for tuning.")] = False,
) -> None:
    out = out.resolve() / ("validation" if validation else "test")
    out.mkdir(parents=True, exist_ok=True)
    files = {name: out / f"{number}.parquet" for number, name in enumerate(SETS)}
    for name, file in files.items():
        if not file.exists():
            SETS[name](data, out).to_parquet(file)
    with worker_pool() as pool:
        jobs = {
            (name, system, seed): pool.submit(
                curve, file, seed, validation, settings, out / f"{file.stem}-{system}-{seed}"
            )
            for name, file in files.items()
            for system, settings in SYSTEMS.items()
            for seed in range(2 if "MNIST" in name else seeds)
        }
        lines = pd.DataFrame({case: job.result() for case, job in jobs.items()}).T
    means = lines.groupby(level=[0, 1], sort=False).mean() * [100, 100, 100, 100, 1]
    print(markdown(means.round(2).rename_axis([None, "system"]).reset_index("system")))


if __name__ == "__main__":
    typer.run(main)
