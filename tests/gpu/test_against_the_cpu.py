"""Without Flower: pytest --noconftest tests/gpu

Where there is no GPU, the `cpu` case still keeps these tests themselves in working order.
"""

import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.lone_site import KINDS, LoneSite
from client_app.explain.surrogate import FeatureSpace, fit_surrogate
from client_app.training.sgd import BATCHES_AT_ONCE, train
from common.learning.inference import logits_of
from common.protocol.artifact import expand

NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
CASES = [
    pytest.param("cpu", 1, id="cpu"),
    pytest.param("cuda", 0.4, marks=NEEDS_GPU, id="cuda"),
    pytest.param("cuda", 0, marks=NEEDS_GPU, id="cuda, with the pool on the host"),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("device", "room"), CASES)
def test_a_site_trains_asks_and_explains_as_on_the_cpu(tmp_path, monkeypatch, kind, device, room):
    monkeypatch.setattr("common.learning.tensors.ROOM", room)
    # The plain recipe draws no dropout masks or shifts, whose randomness is the device's own.
    settings = {"recipe": "plain", "strategy": "margin"}
    here, there = (
        LoneSite(kind, 600, each, tmp_path / str(n), **settings)
        for n, each in enumerate(["cpu", device])
    )
    tolerance = 0.1 if kind == "image" else 0.01  # images are in bfloat16

    moves = [
        site.exchange(1).weights.parameters - site.weights.parameters for site in (here, there)
    ]
    assert np.linalg.norm(moves[0] - moves[1]) < tolerance * np.linalg.norm(moves[0])

    here.weights = there.weights = here.exchange(1, steps=30).weights
    found = [site.exchange(2, steps=0, quota=20, review=True).findings for site in (here, there)]
    asked = [set(site.site.store.queries(site.participant.queries.task)) for site in (here, there)]
    assert len(asked[0] & asked[1]) >= 15
    right = [site.participant.held_out.scored().right.sum() for site in (here, there)]
    assert abs(right[0] - right[1]) <= 2
    shape = 2, len(here.schema.features.names)
    own, other = (expand(each.explanation.artifact, shape) for each in found)
    assert np.abs(own - other).sum(axis=1).max() < 5 * tolerance


@pytest.mark.parametrize("settings", [{}, {"epsilon": 8}], ids=["default", "private"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("device", "room"), CASES)
def test_the_tuned_recipe_and_the_default_strategy_run(
    tmp_path, monkeypatch, kind, device, room, settings
):
    monkeypatch.setattr("common.learning.tensors.ROOM", room)
    site = LoneSite(kind, 1_200, device, tmp_path, initial="400", **settings)
    site.weights = site.exchange(1, steps=20).weights
    prior = np.zeros((2, len(site.schema.features.names)), np.float32)
    prior[:, :2] = [[0.5, 0.5], [-0.5, -0.5]]
    reply = site.exchange(2, quota=10, review=True, prior=prior)
    assert reply.status.labels == 410
    assert reply.findings.explanation
    assert bool(reply.findings.drafts) == (kind == "table")
    assert 0 < np.linalg.norm(reply.weights.parameters - site.weights.parameters) < np.inf


def waits_for_the_gpu(work):
    work()  # some waits come only once
    with warnings.catch_warnings(record=True) as waits:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return len(waits)


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=NEEDS_GPU) for kind in KINDS])
def test_more_steps_bring_no_more_waits_for_the_gpu(tmp_path, monkeypatch, kind):
    site, waits = LoneSite(kind, 600, "cuda", tmp_path), []
    rows, recipe, model = (
        site.participant.training,
        site.participant.trainer.recipe,
        site.participant.trainer.model,
    )
    readable = rows.encoded.readable(rows.everything, site.schema)
    logits = logits_of(model, rows.inputs, rows.everything)
    space = FeatureSpace(site.schema.features, logits.new_tensor(site.schema.spreads))
    prior = logits.new_ones(2, len(space.directed)) / len(space.directed)

    def train_and_explain(steps):
        plan = recipe.plan(site.study, 1, 200, 1, 2).model_copy(update={"steps": steps})
        train(model, rows.inputs, rows.labelled, rows.labels, recipe, plan)
        fit_surrogate(readable, logits, space, prior, 1)

    for steps in (2, BATCHES_AT_ONCE):
        monkeypatch.setattr("client_app.explain.surrogate.STEPS", steps)
        waits.append(waits_for_the_gpu(partial(train_and_explain, steps)))
    assert waits[1] <= waits[0]


def test_these_tests_and_the_benchmark_import_without_flower():
    code = "import sys; sys.modules['flwr'] = None; import benchmarks.kernels"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
