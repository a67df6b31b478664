"""Simulating a study with canaries, and separating the attacker's knowledge from the secrets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from client_app.data.classes import class_numbers
from client_app.data.rows import Rows
from client_app.evaluate.snapshots import load_snapshot
from client_app.participant import Participant
from client_app.privacy.policy import Policy
from client_app.simulation.sites import SimulatedSource, simulated_sites
from client_app.site import Site
from client_app.training.local import LocalTrainer
from client_app.training.reserve import without_reserve
from common.data.dataset import Dataset
from common.data.labels import UNLABELLED
from common.learning.tensors import csr_tensor, scipy_rows, take
from common.modalities.encoded import Encoded
from common.modalities.schema import Schema
from common.modalities.table.parsing.tables import Source
from common.protocol.requests import Train
from common.protocol.statistics.snapshot import Snapshot, SnapshotName
from common.record import Array
from common.study import Study
from common.study.names import value_key
from common.study.privacy import SECURE_FROM
from fedlantern.api import pooling
from fedlantern.audit.canaries import Canary, CanaryOracle
from fedlantern.audit.game import AttackContext, Challenge, Secret, assign_targets
from fedlantern.audit.transcript import Observation, TranscriptRecorder
from fedlantern.engines.local import run_locally

NEVER = 2**62  # the first step of a row that no exchange trains on


class Game(NamedTuple):
    challenge: Challenge
    bits: Array  # [rows]: the index of each row's true hypothesis, which no attack is given


def simulate_with_canaries(
    study: Study, run_directory: Path, sources: Sequence[Source] = (), test: Source | None = None
) -> tuple[AttackContext, list[Game]]:
    """Run the study with the settings that real sites would get, and record its transcript.

    Args:
        study: The user's study. Its budget is doubled, since half of the queries are skipped.
        run_directory: An empty directory for the run and the sites' stores.
        sources: Data in place of the study's files.
        test: Test rows in place of the study's.

    Returns:
        The attacker's knowledge, and one game for each `Secret`.
    """
    originals = simulated_sites(study, run_directory, sources, test)
    # A lone simulated site would send exact counts, unlike a real one, so it is refused by default.
    study = study.over_real_sites(max(len(originals), SECURE_FROM))
    study = study.changed({"budget": 2 * study.budget})
    contents = [site.source.site_data(study) for site in originals]
    names = study.classes or [name for content in contents for name in content.classes]
    classes = list({value_key(name): name for name in names}.values())
    oracles, sites = {}, dict[str, Site]()

    def load_site_snapshot(site: str, run: str, name: SnapshotName) -> Snapshot:
        return load_snapshot(sites[site].store, run, len(classes), name)

    recorder = TranscriptRecorder(load_site_snapshot)
    generator = np.random.default_rng([study.seed, 1])
    for index, (site, content) in enumerate(zip(originals, contents, strict=True)):
        oracle = CanaryOracle(content, index, len(contents), classes, recorder, generator)
        oracles[site.name], source = oracle, SimulatedSource(oracle.site_data, len(contents))
        sites[site.name] = Site(site.name, source, site.folder, Policy.allowing(study))
    handlers = [site.handle for site in sites.values()]
    run_locally(handlers, study, run_directory, wrap_summation=recorder.wrap_summation)
    run = recorder.observations[0].request.run
    participants = {name: site.participant(run) for name, site in sites.items() if site.joined(run)}
    return _build_games(participants, oracles, recorder.observations)


def _build_games(
    participants: Mapping[str, Participant],
    oracles: Mapping[str, CanaryOracle],
    observations: Sequence[Observation],
) -> tuple[AttackContext, list[Game]]:
    first = next(iter(participants.values()))
    schema, device = first.training.schema, first.training.device
    canaries, held_out_canaries, site_names, first_steps, datasets, inputs = [], [], [], [], [], []
    for name, participant in participants.items():
        site_canaries = [canary for _, canary in sorted(oracles[name].canaries.items())]
        rows = participant.training
        indices = rows.data.positions(np.array([each.key for each in site_canaries], np.int64))
        canaries += site_canaries
        held_out_canaries += oracles[name].held_out_canaries
        site_names += [name] * len(indices)
        first_steps += _find_first_steps(name, participant, site_canaries, indices, observations)
        labels = pd.Series([each.labels[0] for each in site_canaries], dtype="str")
        datasets.append(replace(rows.data.take(indices), labels=labels))
        inputs.append(take(rows.inputs, rows.tensor(indices)))
    placeholder = _create_placeholder_dataset(len(canaries))
    candidates = Rows(placeholder, schema, Encoded(_concatenate_inputs(inputs)), device, [])
    candidates.receive(first.model)
    label_game = _build_label_game(Secret.LABEL, canaries, schema)
    membership_game = _build_membership_game(canaries, schema)
    fit_pooled_model = _prepare_pooled_model(candidates, datasets, first.study.seed)
    context = AttackContext(
        study=first.study,
        observations=observations,
        final_weights=first.model.weights(),
        candidates=candidates,
        sites=np.array(site_names),
        query_steps=np.array([each.step for each in canaries]),
        first_steps=np.array(first_steps),
        is_single_site=np.array([each.is_single_site for each in canaries]),
        held_out={name: _copy_without_labels(each.held_out) for name, each in participants.items()},
        shadow_trainer=LocalTrainer(candidates, first.ledger),
        fit_pooled_model=fit_pooled_model,
        pooled_probabilities=fit_pooled_model(label_game.challenge.select_targets(label_game.bits)),
    )
    held_out_game = _build_label_game(Secret.HELD_OUT_LABEL, held_out_canaries, schema)
    return context, [membership_game, label_game, held_out_game]


def _build_label_game(secret: Secret, canaries: Sequence[Canary], schema: Schema) -> Game:
    hypotheses = _encode_labels([name for each in canaries for name in each.labels], schema)
    is_member = np.array([each.is_member for each in canaries], bool)
    hypotheses = np.where(is_member[:, None], hypotheses.reshape(-1, 2), UNLABELLED)
    return Game(Challenge(secret, hypotheses), np.array([each.label_bit for each in canaries]))


def _build_membership_game(canaries: Sequence[Canary], schema: Schema) -> Game:
    targets = _encode_labels([each.label for each in canaries], schema)
    is_trial = np.array([each.is_membership_trial for each in canaries])
    hypotheses = np.column_stack([np.where(is_trial, UNLABELLED, targets), targets])
    bits = np.array([each.is_member for each in canaries], int)
    return Game(Challenge(Secret.MEMBERSHIP, hypotheses), bits)


def _encode_labels(labels: list[str], schema: Schema) -> Array:
    """A label that is too rare to be a class becomes `UNLABELLED`, as it does at a site."""
    return class_numbers(pd.Series(labels, dtype="str"), schema, rare=set(labels))


def _find_first_steps(
    site: str,
    participant: Participant,
    canaries: Sequence[Canary],
    indices: Array,
    observations: Sequence[Observation],
) -> list[int]:
    """For each canary, the first exchange in which the site trains on it, if it is a member."""
    query_steps = np.array([each.step for each in canaries])
    rows = _copy_without_labels(participant.training)
    targets = np.full(len(rows.data), UNLABELLED)
    targets[indices[query_steps == 0]] = 0
    assign_targets(rows, targets)
    # Whether a site holds labels in reserve depends on their count, which is public.
    full_reserve, min_count = participant.trainer.recipe.reserve, participant.study.min_count
    kept = without_reserve(participant.training, full_reserve, full_reserve, min_count)
    has_reserve = len(kept) < len(participant.training.labelled)
    first_steps = np.full(len(canaries), NEVER)
    for observation in reversed(observations):
        request = observation.request
        if isinstance(request, Train) and request.plan and observation.label_counts.get(site):
            released = without_reserve(rows, request.plan.reserve * has_reserve, full_reserve, 1)
            is_due = np.where(query_steps, query_steps <= request.step, np.isin(indices, released))
            first_steps[is_due] = request.step
    return list(first_steps)


def _copy_without_labels(rows: Rows) -> Rows:
    data = replace(rows.data, labels=rows.data.labels.where(np.zeros(len(rows.data), bool)))
    return Rows(data, rows.schema, rows.encoded, rows.device, [])


def _create_placeholder_dataset(row_count: int) -> Dataset:
    """For rows that are needed only as encoded inputs."""
    indices = np.arange(row_count)
    labels = pd.Series(index=indices, dtype="str")
    return Dataset(pd.DataFrame(index=indices), [], indices, indices, indices, labels, {})


def _concatenate_inputs(batches: list[Tensor]) -> Tensor:
    if not batches[0].is_sparse_csr:
        return torch.cat(batches)
    return csr_tensor(sparse.vstack(list(map(scipy_rows, batches)), format="csr"))


def _prepare_pooled_model(
    candidates: Rows, datasets: list[Dataset], seed: int
) -> Callable[[Array], Array]:
    """Boosting on a table's cells, or logistic regression on embeddings, words or pixels."""
    schema, indices = candidates.schema, np.arange(len(candidates.data))
    if schema.has_only_columns:
        inputs = pooling.pooled_cells(datasets, []).inputs
    elif schema.encoder:
        inputs = candidates.vectors(indices)
    else:
        inputs = scipy_rows(candidates.inputs.flatten(1))
        inputs.indices, inputs.indptr = inputs.indices.astype("i4"), inputs.indptr.astype("i4")
    peers = pooling.peers(seed, for_cells=schema.has_only_columns)
    model = peers["boosting" if schema.has_only_columns else "logistic regression"]

    def fit_pooled_model(targets: Array) -> Array:
        rows = pooling.Pooled(inputs, targets, len(targets))
        probabilities = pooling.fitted(model, rows, indices[targets != UNLABELLED])(indices)
        return np.pad(probabilities, [(0, 0), (0, len(schema.classes) - probabilities.shape[1])])

    return fit_pooled_model
