"""Tables that come labelled, against pooling them: 1,000 random rows over 4 skewed sites.

Finished runs in --out are kept, so it can be stopped and started again.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer

from benchmarks.datasets import DEFAULT_FOLDER, TABLES, prepare
from benchmarks.pooled import calibration_slope
from benchmarks.tables import markdown
from common.modalities import load_dataset
from common.study import Study
from fedlantern.api import pooling
from fedlantern.api.comparison import run_all

LEAST_CHANCE = 1e-3  # or a forest's one sure mistake would decide its loss


def figures(of_truth: np.ndarray, right: np.ndarray) -> dict[str, float]:
    return {"accuracy": 100 * right.mean(), "loss": -np.log(of_truth.clip(LEAST_CHANCE)).mean()}


def ours(folder: Path) -> dict[str, float]:
    rows = pd.read_csv(folder / "held-out.csv", dtype={"label": str})
    chances = rows.filter(regex="^p_")
    is_true = chances.columns.to_numpy() == ("p_" + rows["label"]).to_numpy()[:, None]
    right = chances.idxmax(axis=1) == "p_" + rows["label"]
    return figures((chances * is_true).sum(axis=1), right) | {"slope": calibration_slope(rows)}


def pooled(rows: pooling.Pooled, model) -> dict[str, float]:
    training, test = np.split(np.arange(len(rows.labels)), [rows.training_rows])
    chances, truth = pooling.fitted(model, rows, training)(test), rows.labels[test]
    return figures(chances[np.arange(len(test)), truth], chances.argmax(1) == truth)


def main(
    data: Path = DEFAULT_FOLDER,
    out: Path = Path("runs/labelled"),
    seeds: int = 2,
    rows: int = 1_000,
) -> None:
    lines, out = {}, out.resolve()
    for name in TABLES:
        study = Study(sites=4, split="dirichlet:0.3", initial="100%")
        study = study.changed(prepare(name, data, out / "data", rows=rows, sets=TABLES))
        run_all({name: study}, seeds, out)
        training, test = (load_dataset(Path(each), study) for each in (study.data[0], study.test))
        cells = pooling.pooled_cells([training], [test])
        for seed in range(seeds):
            lines[name, "fedlantern", seed] = ours(out / name / f"seed-{seed}")
            for peer, model in pooling.peers(seed, for_cells=True).items():
                lines[name, peer, seed] = pooled(cells, model)
    means = pd.DataFrame(lines).T.groupby(level=[0, 1], sort=False).mean()
    table = means.unstack(sort=False).dropna(axis=1)
    table.loc["mean"] = table.mean()
    print(markdown(table.set_axis(table.columns.map(", ".join), axis=1).round(3)))


if __name__ == "__main__":
    typer.run(main)
