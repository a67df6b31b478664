"""The default on tables, against pooling the rows for scikit-learn: 10 sites and 1,000 labels.

Finished runs in --out are kept, so it can be stopped and started again.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from benchmarks.datasets import DEFAULT_FOLDER, TABLES, prepare
from benchmarks.labels import SMALL
from benchmarks.tables import markdown
from common.modalities import load_dataset
from common.study import Study
from fedlantern.api import learning_curves, pooling
from fedlantern.api.comparison import run_all
from fedlantern.engines.workers import worker_pool

NOISY = ["adult", "support2", "mimic2", "german-credit"]
UNSEEN = ["splice", "hypothyroid"]  # no default was chosen on these
TOO_SMALL = ["mimic2", "german-credit"]
SPLITS = {"fedlantern": "dirichlet:0.3", "iid": "iid", "dirichlet-0.1": "dirichlet:0.1"}
PEERS, AT_RANDOM = list(pooling.peers(0, for_cells=True)), "boosting at random"
RANDOM_LABELS = [200, 400, 700, 1_000, 1_400, 1_900, 2_000, 2_100]


def study_of(name: str, data: Path, out: Path) -> Study:
    protocol = SMALL if name in TOO_SMALL else {"rounds": 9}
    return Study(sites=10).changed(prepare(name, data, out / "data", sets=TABLES) | protocol)


def peer_curves(study: Study, seed: int, file: Path) -> pd.DataFrame:
    if not file.exists():
        training, test = (load_dataset(Path(each), study) for each in (study.data[0], study.test))
        rows, first = pooling.pooled_cells([training], [test]), 10 * int(study.initial)
        labels = [first + 10 * study.budget * (n + 1) for n in range(study.rounds)]
        peers = pooling.peers(seed, for_cells=True)
        curves = {
            name: pooling.learning_curve(peers[name], rows, first, labels, seed) for name in PEERS
        }
        if len(training) >= RANDOM_LABELS[-1]:
            curves[AT_RANDOM] = pooling.learning_curve(
                peers["boosting"], rows, first, RANDOM_LABELS, seed, by_margin=False
            )
        file.parent.mkdir(parents=True, exist_ok=True)
        pd.concat(curves, names=["contender", None]).reset_index(0).to_csv(file, index=False)
    return pd.read_csv(file).assign(seed=seed)


def calibration_slope(held_out: pd.DataFrame) -> float:
    """The factor on the logits that fits best. With two classes an intercept is fitted too."""
    chances = held_out.filter(regex="^p_")
    truth, logits = (
        chances.columns.get_indexer("p_" + held_out["label"]),
        np.log(chances.to_numpy() + 1e-12),
    )
    if logits.shape[1] == 2:
        return pooling.LogisticRegression(alpha=0).fit(np.diff(logits), truth).coef_.item()

    def loss(slope: float) -> float:
        return -log_softmax(slope * logits, 1)[np.arange(len(truth)), truth].mean()

    return minimize_scalar(loss, bounds=(0.1, 5)).x


def line_of(curves: pd.DataFrame, folder: Path) -> dict[str, float]:
    mean = curves.groupby(["contender", "round"])[["labels", "accuracy"]].mean()
    last = curves[curves["round"] == curves.groupby("contender")["round"].transform("max")]
    line = (100 * last.groupby("contender")["accuracy"].mean()).to_dict()
    runs = [
        pd.read_csv(file, dtype={"label": str}) for file in folder.glob("fedlantern/*/held-out.csv")
    ]
    line["commonest class"] = 100 * runs[0]["label"].value_counts(normalize=True).max()
    line["calibration slope"] = np.mean(list(map(calibration_slope, runs)))
    # Paired by seed, since the other splits may have fewer.
    by_seed = last.pivot_table("accuracy", "seed", "contender")
    if "iid" in by_seed:
        line["Dirichlet 0.1 less IID"] = 100 * (by_seed["dirichlet-0.1"] - by_seed["iid"]).mean()
    if AT_RANDOM in line:
        own, base = (mean.loc[each].to_numpy().T for each in ("fedlantern", AT_RANDOM))
        line["saving"] = learning_curves.saving(*own, *base)
    return line


def main(
    data: Path = DEFAULT_FOLDER,
    out: Path = Path("runs/pooled"),
    seeds: int = 5,
    skew_seeds: int = 2,
    sets: str = ",".join(TABLES),
) -> None:
    lines, out = {}, out.resolve()
    for name in sets.split(","):
        study, folder = study_of(name, data, out), out / name
        with worker_pool() as pool:
            files = [folder / f"peers-{seed}.csv" for seed in range(seeds)]
            curves = list(pool.map(peer_curves, [study] * seeds, range(seeds), files))
        studies = {each: study.changed({"split": split}) for each, split in SPLITS.items()}
        curves.append(run_all({"fedlantern": studies.pop("fedlantern")}, seeds, folder))
        curves += [run_all(studies, skew_seeds, folder)] if skew_seeds else []
        lines[name] = line_of(pd.concat(curves), folder)
        print(name, {key: round(value, 2) for key, value in lines[name].items()}, flush=True)
    shown = [
        "fedlantern",
        *PEERS,
        "commonest class",
        AT_RANDOM,
        "saving",
        "Dirichlet 0.1 less IID",
        "calibration slope",
    ]
    table = pd.DataFrame(lines).T.reindex(columns=shown)
    table.insert(4, "lead over the best", table["fedlantern"] - table[PEERS].max(axis=1))
    groups = {"all": list(lines), "noisy": NOISY, "unseen": UNSEEN}
    means = pd.DataFrame(
        {f"mean, {key}": table.reindex(own).mean() for key, own in groups.items()}
    ).T
    means["saving"] = [table["saving"].reindex(own).median() for own in groups.values()]
    print(markdown(pd.concat([table, means]).round(2).astype(object).fillna("")))


if __name__ == "__main__":
    typer.run(main)
