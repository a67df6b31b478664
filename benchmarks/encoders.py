"""The default on images and text, against the same encoder pooled: 10 sites, Dirichlet 0.3.

Finished runs in --out are kept, so it can be stopped and started again.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from benchmarks.datasets import DEFAULT_FOLDER, prepare
from benchmarks.tables import markdown
from common.formats import model_folder
from common.modalities import load_dataset
from common.modalities.embedding import embedder_for
from common.study import Study
from fedlantern.api import pooling
from fedlantern.api.comparison import run_all

# For each set: the rows to train on, and the settings.
PROTOCOL = {
    "brain-mri": (None, {"initial": 0, "rounds": 10}),
    "banking77": (None, {"rounds": 9}),
    "ag-news": (10_000, {}),
    "imdb": (10_000, {}),
    "mnist": (10_000, {}),
}
SHOWN = [100, 200, 300, 500, 1_000, 2_100]


class Ridge(RidgeClassifier):
    def predict_proba(self, rows):
        """Not probabilities, but their order and margins are all that is used."""
        scores = self.decision_function(rows) + 10
        return scores if scores.ndim == 2 else np.stack([20 - scores, scores], 1)


def pooled_curves(study: Study, run: Path, labels: list[int], seeds: int) -> pd.DataFrame:
    """Ridge and logistic heads on centred, unit-length vectors, from 100 random labels."""
    if not (file := run.parents[1] / f"pooled-{seeds}.csv").exists():
        schema, source = model_folder.read_description(run)[1], Path(study.data[0])
        sides = [
            load_dataset(source, study),
            load_dataset(Path(study.test), study)
            if study.test
            else load_dataset(source, study, "test"),
        ]
        embed = embedder_for(study, schema, torch.device("cpu"), Path(study.cache))
        vectors = np.vstack([embed.vectors(side, schema) for side in sides]).astype(np.float32)
        rows = pooling.pooled(
            normalize(vectors - vectors[: len(sides[0])].mean(0)), sides[:1], sides[1:]
        )
        heads = {
            "pooled ridge": Ridge(),
            "pooled logistic": LogisticRegression(alpha=1e-4, max_iter=300),
        }
        curves = {
            (name, seed): pooling.learning_curve(head, rows, 100, labels, seed)
            for name, head in heads.items()
            for seed in range(seeds)
        }
        pd.concat(curves, names=["contender", "seed", None]).reset_index([0, 1]).to_csv(
            file, index=False
        )
    return pd.read_csv(file)


def from_scratch(data: Path, out: Path, seeds: int) -> str:
    """Banking77 fully labelled and without an encoder, against pooled TF-IDF."""
    settings = {"initial": "100%", "budget": 0, "encoder": "none", "split": "dirichlet:0.3"}
    study = Study(sites=10).changed(prepare("banking77", data, out / "data") | settings)
    ours = run_all({"fedlantern": study}, seeds, out / "from-scratch").query("round == 20")
    train, test = map(pd.read_parquet, [study.data[0], study.test])
    peer = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(max_iter=300))
    peer = GridSearchCV(peer, {"logisticregression__alpha": [1e-4, 2e-5, 5e-6]}, cv=3)
    pooled = peer.fit(train["text"], train["category"]).score(test["text"], test["category"])
    return f"Fully labelled, from scratch: {ours['accuracy'].mean():.1%}; pooled, {pooled:.1%}"


def main(
    data: Path = DEFAULT_FOLDER,
    out: Path = Path("runs/encoders"),
    sets: str = ",".join(PROTOCOL),
    seeds: int = 3,
) -> None:
    lines, out = {}, out.resolve()
    for name in sets.split(","):
        rows, settings = PROTOCOL[name]
        study = Study(sites=10, split="dirichlet:0.3", cache=str(out / "data")).changed(
            prepare(name, data, out / "data", rows=rows) | settings
        )
        ours = run_all({"fedlantern": study}, seeds, out / name)
        labels = sorted(set(ours["labels"]))
        pooled = pooled_curves(study, out / name / "fedlantern/seed-0", labels, seeds)
        means = pd.concat([ours, pooled]).pivot_table("accuracy", "contender", "labels")
        for contender, own in (100 * means).iterrows():
            lines[f"{name}, {contender}"] = own.reindex(SHOWN).round(1)
        lead = (means.iloc[0] - means.iloc[1:].max()).loc[200:]
        print(f"{name}: from 200 labels on, the least lead is {100 * lead.min():+.1f}", flush=True)
    if "banking77" in sets:
        print(from_scratch(data, out, seeds))
    print(markdown(pd.DataFrame(lines).T.astype(object).fillna("")))


if __name__ == "__main__":
    typer.run(main)
