"""Whole studies as they would run on CUDA, for the many machines that have none."""

import numpy as np
import pytest
import torch

import fedlantern
from benchmarks.lone_site import made_up
from common.modalities import DINOV2, MINILM
from tests.pretend_gpu import pretend_gpu
from tests.support import encoder_files


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.ones(2)[there.long()],
        lambda there: np.ones(2)[there.long()],
        lambda there: torch.nn.Linear(2, 2)(there),
        lambda there: (2 * there[1:]).numpy(),
    ],
)
def test_it_refuses_what_cuda_would(mistake):
    with pretend_gpu(), pytest.raises((RuntimeError, TypeError), match=r"two devices|the GPU"):
        mistake(torch.ones(2).to("cuda"))


@pytest.mark.parametrize("room", [0.4, 0], ids=["rows on it", "rows on the host"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("table", {"secure_aggregation": True, "initial": 30}),
        ("table", {"epsilon": 8, "hidden": [8]}),
        *((kind, {"encoder": each}) for kind in ("text", "image") for each in (None, "none")),
    ],
)
def test_no_tensor_is_on_the_wrong_device(tmp_path, monkeypatch, kind, settings, room):
    encoder_files(MINILM.name), encoder_files(DINOV2.name)
    monkeypatch.setattr("common.learning.tensors.ROOM", room)
    rows, own = made_up(kind, 100, tmp_path, columns=4)
    with pretend_gpu():
        run = fedlantern.simulate(
            rows, out=tmp_path / "run", device="cuda", sites=2, rounds=2, **own, **settings
        )
        explained = run.prediction_table(rows, explain=True)
    assert run.metrics["sites"].tolist() == [2, 2]
    assert len(explained) == 100
