"""How many labels each strategy needs, under the standard protocol.

Finished runs in --out are kept, so it can be stopped and started again.
"""

from pathlib import Path
from typing import Annotated, NamedTuple

import pandas as pd
import typer

from benchmarks.datasets import DEFAULT_FOLDER, prepare
from benchmarks.tables import markdown
from common.progress import show_progress
from common.strategies import STRATEGIES
from common.study import Study
from fedlantern.api import learning_curves
from fedlantern.api.comparison import best_on_validation, run_all
from fedlantern.report import write_curves

SPLITS = {"IID": "iid", "skewed": "dirichlet:0.3"}
SMALL = {"initial": 5, "budget": 3}
# One network for every system on tables, since the published one cannot train the ensemble.
PERCEPTRON = {"hidden": [64]}


class Protocol(NamedTuple):
    rates: list[float]  # tried for the published system, on validation rows
    seeds: int = 5
    other_seeds: int | None = None  # of the strategies besides the default and `random`, if fewer
    rows: int | None = None
    changes: dict[str, object] = {}


PROTOCOL = {
    "adult": Protocol([0.03, 0.1, 0.3, 1.0], changes=PERCEPTRON),
    "mimic2": Protocol([0.01, 0.03, 0.1, 0.3, 1.0, 3.0], changes=SMALL | PERCEPTRON),
    "credit-card": Protocol(
        [0.03, 0.1, 0.3, 1.0, 3.0, 10.0], changes={"undiscovered": ["1"]} | PERCEPTRON
    ),
    "ag-news": Protocol([0.03, 0.1, 0.3, 1.0, 3.0], seeds=3, rows=10_000),
    "mnist": Protocol([0.1, 0.2, 0.4, 0.8], seeds=3, other_seeds=1, rows=10_000),
    "german-credit": Protocol(
        [0.01, 0.03, 0.1, 0.3, 1.0], other_seeds=0, changes=SMALL | PERCEPTRON
    ),
    "imdb": Protocol([0.1, 0.3, 1.0], seeds=2, other_seeds=0, rows=10_000),
}
APART = ["german-credit", "imdb"]  # reported, but in neither the ranks nor the medians
PUBLISHED, PLAIN = "published system", "plain FedAvg"
REFERENCES = [PUBLISHED, PLAIN, "random"]


def score_of(name: str) -> str:
    return "average_precision" if name == "credit-card" else "accuracy"


def curves_of(name: str, split: str, protocol: Protocol, data: Path, out: Path) -> pd.DataFrame:
    settings = prepare(name, data, out / "data", rows=protocol.rows) | protocol.changes
    study, folder = (
        Study(sites=10, split=SPLITS[split], encoder="none").changed(settings),
        out / f"{name}-{split}",
    )
    published = study.changed({"strategy": "fed-mads-paper", "recipe": "plain"})
    trials = {f"rate-{rate}": published.changed({"learning_rate": rate}) for rate in protocol.rates}
    published = best_on_validation(trials, 1, folder / "validation", score_of(name))
    others = {strategy: study.changed({"strategy": strategy}) for strategy in STRATEGIES}
    core = {strategy: others.pop(strategy) for strategy in ("fed-mads", "random")}
    core |= {PUBLISHED: published, PLAIN: published.changed({"strategy": "random"})}
    other_seeds = protocol.seeds if protocol.other_seeds is None else protocol.other_seeds
    runs = [(core, protocol.seeds), (others, other_seeds)]
    return pd.concat(run_all(studies, seeds, folder) for studies, seeds in runs if seeds)


def summary(cases: dict[tuple[str, str], pd.DataFrame]) -> str:
    finals, means, savings = {}, {}, {}
    for (name, split), curves in cases.items():
        case, score = f"{name}, {split}", score_of(name)
        core = curves[curves["contender"].isin(["fed-mads", *REFERENCES])]
        against = {each: learning_curves.table(core, score, each) for each in REFERENCES}
        last = curves[curves["round"] > curves["round"].max() - learning_curves.FINAL_ROUNDS]
        finals[case] = last.groupby("contender", sort=False)[score].mean()
        shared_seeds = curves[curves["seed"] <= curves.groupby("contender")["seed"].max().min()]
        means[case] = shared_seeds.groupby("contender")[score].mean()
        ours = against["random"].loc["fed-mads"]
        savings[case] = {f"saving against {k}": v["saving"]["fed-mads"] for k, v in against.items()}
        savings[case]["curve against random"] = (
            f"{100 * ours['gain']:+.1f} ± {100 * ours['gain_margin']:.1f}, "
            + learning_curves.judgement(ours["gain"], ours["gain_margin"])
        )
    tuned_on = [case for case in finals if case.split(",")[0] not in APART]
    final, saved = (
        (100 * pd.DataFrame(finals.values(), finals.keys())).round(1),
        pd.DataFrame(savings).T,
    )
    ranks = (
        pd.DataFrame(means)[tuned_on].reindex(list(STRATEGIES)).dropna(axis=1).rank(ascending=False)
    )
    final.loc["mean rank of the curve"] = ranks.mean(axis=1).round(1)
    saved.loc["median"] = saved.loc[tuned_on].iloc[:, :3].median()
    saved.iloc[:, :3] = saved.iloc[:, :3].map("{:.1f}x".format)
    return f"{markdown(final.astype(object).fillna(''))}\n{markdown(saved.fillna(''))}"


def main(
    data: Path = DEFAULT_FOLDER,
    out: Path = Path("runs/labels"),
    sets: str = ",".join(PROTOCOL),
    quick: Annotated[bool, typer.Option(help="Two tables and two seeds: a few minutes.")] = False,
) -> None:
    show_progress()
    chosen = {name: PROTOCOL[name] for name in sets.split(",")}
    if quick:
        chosen = {n: PROTOCOL[n]._replace(seeds=2) for n in ("adult", "mimic2")}
    cases = {
        (name, split): curves_of(name, split, protocol, data, out.resolve())
        for name, protocol in chosen.items()
        for split in SPLITS
    }
    panels = {
        f"{name}, {split}: {score_of(name).replace('_', ' ')}": learning_curves.mean_curves(
            curves[curves["contender"].isin(["fed-mads", *REFERENCES])], score_of(name)
        )
        for (name, split), curves in cases.items()
    }
    write_curves(out / "curves.svg", panels)
    print(summary(cases))


if __name__ == "__main__":
    typer.run(main)
