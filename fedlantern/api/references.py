"""The two reference lines of a comparison: pooling the rows, and each site on its own."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch
from scipy import sparse

from client_app.data.site_data import SiteData
from client_app.privacy.policy import Policy
from client_app.simulation.sites import SimulatedSource, readable_site_data, simulated_sites
from client_app.site import Site
from common.data.dataset import Dataset
from common.errors import RunFailedError, UserError
from common.files import write_atomically
from common.formats import model_folder
from common.formats.run_folder import METRICS
from common.learning.devices import choose_device
from common.learning.tensors import scipy_rows, split_off, take
from common.modalities.embedding import embedder_for
from common.modalities.encoded import encode
from common.modalities.schema import Schema
from common.progress import silenced
from common.study import Study
from fedlantern.api import learning_curves, pooling
from fedlantern.engines.local import run_locally

POOLED, ALONE = "pooled", "each site alone"
REFERENCES = "references.csv"


def reference_curves(folder: Path) -> pd.DataFrame:
    """For the finished run in `folder`: each peer's curve and the sites', on the same rows."""
    file, run = folder / REFERENCES, pd.read_csv(folder / METRICS)
    if not file.exists() or file.stat().st_mtime < (folder / METRICS).stat().st_mtime:
        study, schema = model_folder.read_description(folder)
        with silenced():  # the run has said it all
            sites = readable_site_data(simulated_sites(study, folder))
        curves = _pooled(sites, study, schema, run["labels"].tolist())
        curves[ALONE] = _alone(sites, study.changed({"classes": schema.classes}), run)
        lines = pd.concat(curves, names=["contender", None]).reset_index(0).assign(seed=study.seed)
        write_atomically(file, lines.to_csv(index=False))
    return pd.read_csv(file)


def with_best_peer(curves: pd.DataFrame, score: str) -> tuple[pd.DataFrame, str]:
    """Only the peer that ends highest, as `pooled`, and the sites alone. And that peer's name."""
    last = curves[(curves["contender"] != ALONE) & (curves["round"] == curves["round"].max())]
    best = str(last.groupby("contender")[score].mean().fillna(0).idxmax())
    return curves[curves["contender"].isin([best, ALONE])].replace(
        {"contender": {best: POOLED}}
    ), best


def _pooled(
    sites: list[SiteData], study: Study, schema: Schema, labels: list[int]
) -> dict[str, pd.DataFrame]:
    test = [site.held_out for site in sites]
    training = [_answered(site) for site in sites]
    if schema.has_only_columns:
        rows = pooling.pooled_cells(training, test)
    else:
        device, cache = choose_device(study.device), Path(study.cache) if study.cache else None
        embed = embedder_for(study, schema, device, cache)
        encoded = (encode(data, schema, embed).inputs for data in [*training, *test])
        batches = (take(each, torch.arange(len(each))).flatten(1) for each in encoded)
        width = schema.encoder.width if schema.encoder and not schema.columns else 0
        parts = [scipy_rows(split_off(each, width)[1] if width else each) for each in batches]
        inputs = sparse.vstack(parts, format="csr")
        inputs.indices, inputs.indptr = inputs.indices.astype("i4"), inputs.indptr.astype("i4")
        rows = pooling.pooled(
            inputs if schema.is_sparse and not width else inputs.toarray(), training, test
        )
    first = sum(site.training.labels.count() for site in sites)
    return {
        name: pooling.learning_curve(model, rows, first, labels, study.seed)
        for name, model in pooling.peers(study.seed, for_cells=schema.has_only_columns).items()
    }


def _answered(site: SiteData) -> Dataset:
    """The site's training rows with all of their labels."""
    assert site.oracle
    answers = pd.Series(site.oracle.answer(site.training))
    return replace(site.training, labels=answers[site.training.keys].reset_index(drop=True))


def _alone(sites: list[SiteData], study: Study, run: pd.DataFrame) -> pd.DataFrame:
    """Each site's default study by itself, scored on its own held-out rows. Scores are means over
    the sites that have one, by their rows."""
    own = {"sites": 1, "rounds": len(run), "target": None, "max_labels": None}
    defaults = Study().model_dump(
        include={"strategy", "aggregation", "secure_aggregation", "epsilon", "dp_sgd"}
    )
    study, curves = study.changed(defaults | own), []
    for data in sites:
        # A site with too few rows has no study of its own.
        with TemporaryDirectory() as out, silenced(), suppress(UserError, RunFailedError):
            site = Site(
                "alone", SimulatedSource(data, 1), Path(out, "site"), Policy.allowing(study)
            )
            run_locally([site.handle], study, Path(out))
            curves.append(pd.read_csv(Path(out, METRICS)))
    lines = pd.concat(curves) if curves else run[:0]
    scores = lines[learning_curves.SCORES]
    rows = scores.notna().mul(lines["test_rows"], axis=0)
    means = (scores * rows).groupby(lines["round"]).sum() / rows.groupby(lines["round"]).sum()
    return run[["round", "labels"]].join(means, on="round")
