"""Randomness and threads, fixed so that every engine gives the same result."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from client_app.data.rows import Rows
from common.data.dataset import Dataset
from common.data.row_keys import digest
from common.learning.devices import choose_device
from common.limits import cores
from common.study.training import NO_ENCODER, TrainingSettings

WORTH_THREADS = 20_000_000  # cells at a site
EMBEDDING_WIDTH = 384  # of a usual encoder
MOST_THREADS = 8


@contextmanager
def seeded(rows: Rows, study_seed: int, purpose: str, number: int) -> Iterator[None]:
    """A random stream for each site and purpose, so leaving one out does not move the others."""
    seed = digest(f"{study_seed} {rows.data.keys[0]} {purpose} {number}".encode())
    on_gpu = rows.device.type == "cuda"
    with torch.random.fork_rng(devices=[rows.device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed_all(seed)
        yield


def threads_wanted(data: Dataset, study: TrainingSettings) -> int:
    """A site's threads. The order of a sum depends on them, so the data decides and not the engine.

    Small matrices are also faster on one.
    """
    width = len(data.kinds) + EMBEDDING_WIDTH * bool(
        data.text_columns and study.encoder != NO_ENCODER
    )
    heavy = not data.has_cells or len(data) * width > WORTH_THREADS
    return study.threads or (min(cores(), MOST_THREADS) if heavy else 1)


@contextmanager
def threads_for(data: Dataset, settings: TrainingSettings) -> Iterator[None]:
    """On CUDA, also with algorithms that add in a fixed order."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads_wanted(data, settings))
    if on_gpu := choose_device(settings.device).type == "cuda":
        was_fixed = torch.are_deterministic_algorithms_enabled()
        torch.use_deterministic_algorithms(True, warn_only=True)  # your own model may have none
    try:
        yield
    finally:
        torch.set_num_threads(before)
        if on_gpu and not was_fixed:
            torch.use_deterministic_algorithms(False)
