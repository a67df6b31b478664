"""Scoring, the surrogate and training, on one device. It runs without Flower installed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import typer
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.lone_site import KINDS, LoneSite
from client_app.explain.surrogate import SPARSITY, FeatureSpace, fit_surrogate
from client_app.training.determinism import threads_for
from common.learning.inference import LogitCache, logits_of
from common.learning.surrogates import TEMPERATURE
from common.protocol.requests import Ask
from common.strategies import STRATEGIES
from common.strategies.protocol import Pool

ROWS = {"table": 20_000, "text": 20_000, "image": 4_000}
BATCH = 128


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


@torch.no_grad()
def scoring(device: str, rows: int, folder: Path) -> None:
    site = LoneSite("table", round(rows / 0.8), device, folder, hidden=[64])
    site.weights = site.exchange(1, steps=50).weights
    site.exchange(2)
    participant, side = site.participant, site.participant.training
    local, shared, inputs = participant.trainer.model, participant.model, side.inputs
    ask = Ask(quota=10, model_is_trained=True, classes_found=2, classes_scarce=0)
    pool = Pool(
        inputs,
        side.candidates,
        side.labelled,
        side.labels,
        shared,
        None,
        lambda: local,
        None,
        ask,
        2,
        10,
    )

    def appendix_loop():
        scores = []
        for batch, _ in DataLoader(TensorDataset(inputs.cpu(), side.everything.cpu()), BATCH):
            own, other = (model.encoder(batch.to(device)) for model in (local, shared))
            kl = functional.kl_div(own.log_softmax(1), other.softmax(1), reduction="none").sum(1)
            cross = -(local.head(own).softmax(1) * shared.head(other).log_softmax(1)).sum(1)
            scores.append((kl + 10 * cross).cpu())
        return torch.cat(scores).topk(10)

    def bare_passes(size: int):
        return [model(part) for part in inputs.split(size) for model in (local, shared)]

    with threads_for(side.data, site.study):
        found = {
            "the paper's loop": seconds(appendix_loop, 3),
            "two bare passes": min(seconds(lambda n=n: bare_passes(n)) for n in (4_096, 2**17)),
            **{
                k: seconds(
                    lambda k=k: STRATEGIES[k].choose(
                        replace(pool, logits=LogitCache(shared, inputs, 2)), 10
                    )
                )
                for k in ("fed-mads-paper", "fed-mads")
            },
        }
    print(f"scoring {len(inputs):,} rows:", ", ".join(f"{k} {v:.3f} s" for k, v in found.items()))


def by_minibatch_adam(rows, logits, rate: float):
    """As xFedAlign's authors fit it: two epochs."""
    student = nn.Linear(rows.shape[1], logits.shape[1], device=rows.device)
    optimiser = torch.optim.Adam(student.parameters(), rate)
    for _ in range(2):
        for batch, teacher in DataLoader(TensorDataset(rows, logits), 64, shuffle=True):
            loss = TEMPERATURE**2 * functional.kl_div(
                (student(batch) / TEMPERATURE).log_softmax(1),
                (teacher / TEMPERATURE).softmax(1),
                reduction="batchmean",
            )
            optimiser.zero_grad()
            (loss + SPARSITY * student.weight.abs().mean()).backward()
            optimiser.step()
    return student


def surrogate_and_training(kind: str, device: str, folder: Path) -> None:
    site = LoneSite(kind, ROWS[kind], device, folder)
    training = seconds(lambda: site.exchange(1, steps=100), 3)
    site.participant.receive(site.exchange(1, steps=100).weights, site.schema.decision)
    (rows, logits), (others, unseen) = (
        (
            side.encoded.readable(some, site.schema),
            logits_of(site.participant.model, side.inputs, some),
        )
        for side, count in [(site.participant.training, 3_200), (site.participant.held_out, 2_000)]
        for some in [side.everything[:count]]
    )
    space = FeatureSpace(site.schema.features, logits.new_tensor(site.schema.spreads))
    dense, dense_others = rows.to_dense(), others.to_dense()

    def agreement(surrogate) -> float:
        return float((surrogate(dense_others).argmax(1) == unseen.argmax(1)).float().mean())

    with threads_for(site.participant.training.data, site.study):
        best = max(agreement(by_minibatch_adam(dense, logits, rate)) for rate in (1e-3, 1e-2, 1e-1))
        theirs = seconds(lambda: by_minibatch_adam(dense, logits, 1e-2))
        ours = seconds(lambda: fit_surrogate(rows, logits, space, None, 0))
    agreed = agreement(fit_surrogate(rows, logits, space, None, 0))
    print(
        f"{kind}: 100 steps of training {training:.3f} s. A surrogate of {len(logits):,} rows "
        f"{1e3 * ours:.0f} ms, agreement {agreed:.3f}; "
        f"by Adam {1e3 * theirs:.0f} ms, at best {best:.3f}"
    )


def main(device: str = "cpu", rows: int = 1_000_000) -> None:
    with TemporaryDirectory() as scratch:
        for kind in KINDS:
            surrogate_and_training(kind, device, Path(scratch) / kind)
        scoring(device, rows, Path(scratch) / "pool")


if __name__ == "__main__":
    typer.run(main)
