"""A frozen pretrained encoder, run once for each row and cached on the site's disk."""

import logging
import sys
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from tqdm import tqdm

from common.data.dataset import Table
from common.data.row_keys import digest
from common.errors import SiteError
from common.files import write_atomically
from common.modalities import modality_of
from common.modalities.pretrained import encoder_folder, weights_hash
from common.modalities.schema import Schema
from common.record import Array
from common.study import Study

log = logging.getLogger("fedlantern.data")

SAVED_TOGETHER = 2_048  # vectors, so that a site which is stopped loses few
WORTH_A_WORD = 200  # rows, where there is no terminal for a progress bar


class Embedder:
    """Each modality says how its rows are keyed and embedded."""

    noun = "rows"

    def __init__(self, name: str, device: torch.device, cache: Path | None) -> None:
        self.name, self.files, self.device = name, encoder_folder(name), device
        self.weights_hash, self._cache = weights_hash(self.files), cache

    @property
    def width(self) -> int:
        raise NotImplementedError

    def basis(self, schema: Schema) -> str:
        """All but the weights and the row, that a vector follows from."""
        raise NotImplementedError

    def keys(self, table: Table) -> list[int]:
        raise NotImplementedError

    def embed(self, table: Table, rows: list[int], schema: Schema) -> Iterator[tuple[int, Array]]:
        """Each of these rows with its vector, in any order."""
        raise NotImplementedError

    def class_vectors(self, schema: Schema) -> Array:
        """[classes, width]: what each class's name means, or zeros."""
        return np.zeros((len(schema.classes), self.width), np.float32)

    def vectors(self, table: Table, schema: Schema) -> Array:
        """[rows, width], as the encoder gives them."""
        keys = self.keys(table) if self._cache else list(range(len(table)))
        basis = digest(f"{self.weights_hash} {self.basis(schema)}".encode())
        folder = self._cache and self._cache / f"embeddings-{basis:016x}"
        known = _saved(folder, keys) if folder else {}
        new = list({key: row for row, key in enumerate(keys) if key not in known}.values())
        with self.progress(self.embed(table, new, schema) if new else iter(()), len(new)) as made:
            for some in batched(made, SAVED_TOGETHER, strict=False):
                known |= (own := {keys[row]: vector for row, vector in some})
                if folder:
                    _save(folder, own)
        return np.stack([known[key] for key in keys]) if keys else np.empty((0, self.width), "f")

    def progress[T](self, steps: Iterable[T], rows: int) -> tqdm[T]:
        if rows >= WORTH_A_WORD and not sys.stderr.isatty():
            log.info("Encoding %s %s with %s.", f"{rows:,}", self.noun, self.name)
        unit = f" {self.noun}"
        return tqdm(steps, "Encoding", rows, leave=False, disable=None, unit=unit, delay=1)


def embedder_for(
    study: Study, schema: Schema, device: torch.device, cache: Path | None = None
) -> Embedder | None:
    """It must have the weights that the schema pins."""
    if not (schema.encoder and (default := modality_of(schema).encoder)):
        return None
    name, pinned = study.encoder or default.name, schema.encoder.weights_hash
    embedder = modality_of(schema).encoding.embedder(name, device, cache)
    if pinned not in (None, embedder.weights_hash):
        text = f"The weights of '{name}' here are not the study's, whose SHA-256 is {pinned}."
        raise SiteError("other-encoder", text)
    return embedder


def _saved(folder: Path, keys: list[int]) -> dict[int, Array]:
    known, wanted = dict[int, Array](), np.array(keys, np.uint64)
    for file in folder.glob("*.safetensors"):
        with safetensors.safe_open(file, "numpy") as saved:
            if (found := np.isin(own := saved.get_tensor("texts"), wanted)).any():
                known |= zip(own[found].tolist(), saved.get_tensor("vectors")[found], strict=True)
    return known


def _save(folder: Path, vectors: dict[int, Array]) -> None:
    """In a file of their own, so that runs can share the folder."""
    saved = {"texts": np.array(list(vectors), np.uint64), "vectors": np.stack([*vectors.values()])}
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{digest(saved['texts'].tobytes()):016x}.safetensors"
    write_atomically(file, safetensors.numpy.save(saved))
