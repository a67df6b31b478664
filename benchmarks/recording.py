"""A finished study with every round's model, so that one task model serves all explainers."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from benchmarks.datasets import prepare
from client_app.explain.findings import explainer_of
from client_app.simulation.sites import simulated_sites
from client_app.training.determinism import seeded
from common.protocol import wire
from common.protocol.artifact import expand
from common.protocol.replies import Explanation
from common.protocol.requests import Join, Train
from common.protocol.statistics.vectors import Amount
from common.record import Array
from common.study import Study
from fedlantern.engines.local import run_locally
from server_app.explain import prior
from server_app.explain.pooling import pool_surrogate
from server_app.explain.reviews import reviews
from server_app.output.run_folder import checkpoint_to_resume

# For each set: seeds, the skewed split's alpha, and the settings of the xFedAlign poster.
POSTER = {
    "adult": (5, 0.2, {"sites": 6, "rounds": 8, "hidden": [128, 64]}),
    "ag-news": (5, 0.08, {"sites": 8, "rounds": 10}),
    "mnist": (2, 0.05, {"sites": 8, "rounds": 12}),
}


def poster_studies(
    names: str, data: Path, out: Path, rows: int | None = None, seeds: int | None = None
) -> dict[tuple[str, str, int], Study]:
    """By data set, split and seed. Every row is labelled."""
    studies = {}
    for name in names.split(","):
        usual_seeds, alpha, settings = POSTER[name]
        study = Study(initial="100%", budget=0, threads=1, encoder="none")
        study = study.changed(prepare(name, data, out / "data", rows=rows) | settings)
        for split, how in {"IID": "iid", "skewed": f"dirichlet:{alpha}"}.items():
            for seed in range(seeds or usual_seeds):
                studies[name, split, seed] = study.changed({"split": how, "seed": seed})
    return studies


class Replay(NamedTuple):
    prior: Array
    sent: list[tuple[Array, Explanation]]  # by each site, in the last round
    largest_artifact: int  # in bytes, over all sites and rounds


class Recording:
    """Runs the study, unless `folder` holds it already.

    With `local`, it is the poster's protocol: each site's training inputs are perturbed, and it
    explains the model that it has just trained, not the global one.
    """

    def __init__(self, study: Study, folder: Path, *, local: bool = False) -> None:
        self.folder, sites = folder, simulated_sites(study, folder)
        self._local, self._names = local, [site.name for site in sites]
        if is_new := not (folder / "sites" / str(len(sites)) / "model").exists():
            run_locally([self._tapped(site) for site in sites], study, folder, resume=True)
        self.state = checkpoint_to_resume(folder, study, resume=True)
        self.participants = [site.participant(self.state.run) for site in sites]
        if local and not is_new:
            for number, participant in enumerate(self.participants):
                perturb(participant.training, number)
        self.local_weights = self._local_weights(study.rounds)
        self.last_line = pd.read_csv(folder / "metrics.csv").iloc[-1]
        self.load(study.rounds)

    def load(self, round_: int) -> None:
        shared = self._saved(f"round-{round_}", wire.REQUEST).weights
        own = self._local_weights(round_) if self._local else [None] * len(self.participants)
        for participant, weights in zip(self.participants, own, strict=True):
            participant.receive(weights or shared, self.state.agreed.decision)

    def _local_weights(self, round_: int) -> list:
        """`None` for a site with too few labels to train."""
        return [self._saved(f"{name}-{round_}", wire.REPLY).weights for name in self._names]

    def replay(self, changes, tamper=lambda number, own: own, *, thorough=False, pooled=True):
        """The rounds' reviews again, under other settings."""
        state = self.state.model_copy(update={"prior": None, "pooled_surrogate": None})
        state.study, sent, largest = state.study.changed(changes), [], 0
        shape = len(state.agreed.classes), len(state.agreed.features.names)
        for round_ in range(1, state.study.rounds + 1):
            state.round = round_
            self.load(round_)
            last = round_ == state.study.rounds
            if pooled:
                pool_surrogate(state, self._total, thorough=last)
            review, sent = reviews(state, {}, thorough=thorough and last)[""], []
            for number, participant in enumerate(self.participants):
                with seeded(participant.training, state.study.seed, "explain", state.round + 1):
                    explanation = explainer_of(
                        participant.training, participant.held_out, review, state.study
                    ).explain()
                sent.append((tamper(number, expand(explanation.artifact, shape)), explanation))
                largest = max(largest, len(wire.encode(explanation.artifact)))
            state.prior = prior.merge([own for own, _ in sent], state.prior, state.study)
        return Replay(state.prior, sent, largest)

    def _total(self, statistic):
        parts = (each.training.surrogate_gradient(statistic.at) for each in self.participants)
        return {type(statistic): Amount(sum(parts))}

    def _tapped(self, site):
        def handle(payload: bytes) -> bytes:
            request, answer = wire.decode(payload, wire.REQUEST), site.handle(payload)
            if isinstance(request, Train) and request.review:
                (self.folder / f"round-{request.round - 1}.bin").write_bytes(payload)
            if isinstance(request, Train) and request.plan:
                (self.folder / f"{site.name}-{request.round}.bin").write_bytes(answer)
            if isinstance(request, Join) and self._local:
                perturb(site.participant(request.run).training, self._names.index(site.name))
            return answer

        return handle

    def _saved(self, name: str, kind):
        return wire.decode((self.folder / f"{name}.bin").read_bytes(), kind)


def perturb(rows, site: int) -> None:
    """In place, and the same for all of a site's rows: an erased square of 8 pixels, or else a
    tenth of the words or columns dropped and the other numbers shifted."""
    draws, inputs, schema = torch.Generator().manual_seed(site), rows.inputs, rows.schema
    if inputs.dim() == 4:
        top, left = torch.randint(inputs.shape[-1] - 8, (2,), generator=draws)
        inputs[:, :, top : top + 8, left : left + 8] = 0
        return
    features = schema.features
    dropped = (torch.rand(len(features.names), generator=draws) < 0.1)[features.of_input]
    if inputs.is_sparse_csr:
        inputs.values()[dropped[inputs.col_indices()]] = 0
        return
    numbers = features.first_input[features.directed]
    inputs[:, numbers] += 0.3 * torch.randn(len(numbers), generator=draws)
    inputs[:, dropped] = torch.tensor(schema.centres)[dropped]


def mean(values) -> float:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else math.nan
