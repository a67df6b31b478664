"""Texts through a pretrained encoder, used as it was trained to be."""

import re
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from common.data.dataset import Table
from common.data.row_keys import digest
from common.errors import SiteError
from common.modalities.embedding import Embedder
from common.modalities.pretrained import config_of, fastest_dtype, load_model, load_tokenizer
from common.modalities.schema import Schema
from common.record import Array

TEXTS_AT_ONCE = 1_024
TOKENS_AT_ONCE = {"cpu": 2_048, "cuda": 65_536}  # On a CPU, more would not fit its cache.


class Usage(NamedTuple):
    window: int | None = None  # tokens; None for as many as the model takes
    first_token: bool = False  # or else the mean of all
    prefix: str = ""
    whole: bool = True  # or else only the first window is read


def usage_of(folder: Path) -> Usage:
    """From the files that sentence-transformers leaves beside a model."""
    prompting = config_of(folder, "config_sentence_transformers.json")
    prompts, default = prompting.get("prompts") or {}, prompting.get("default_prompt_name")
    # E5 was trained with a prefix that only its model card states.
    is_e5 = any("name: e5-" in card.read_text("utf-8") for card in folder.glob("README.md"))
    return Usage(
        window=config_of(folder, "sentence_bert_config.json").get("max_seq_length"),
        first_token=bool(config_of(folder, "1_Pooling/config.json").get("pooling_mode_cls_token")),
        prefix=prompts.get(default) or prompts.get("classification") or "query: " * bool(is_e5),
    )


class TextEmbedder(Embedder):
    """Each coordinate of its vectors is about as large as a column's."""

    noun = "texts"

    @property
    def width(self) -> int:
        config = config_of(self.files, "config.json")
        if "vocab_size" not in config:
            raise SiteError("no-encoder", f"The encoder '{self.name}' does not read text.")
        return int(config.get("hidden_size") or self._of_texts([""], Usage()).shape[1])

    def basis(self, schema: Schema) -> str:
        return str(self._usage(schema))

    def keys(self, table: Table) -> list[int]:
        return [digest(text.encode()) for text in table.texts]

    def embed(self, table: Table, rows: list[int], schema: Schema) -> Iterator[tuple[int, Array]]:
        texts, usage = table.texts, self._usage(schema)
        by_length = sorted(rows, key=lambda row: len(texts[row]))
        for some in batched(by_length, TEXTS_AT_ONCE, strict=False):
            yield from zip(some, self._of_texts([texts[row] for row in some], usage), strict=True)

    def class_vectors(self, schema: Schema) -> Array:
        names = [re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name) for name in schema.classes]
        are_words = np.array([bool(re.search(r"[^\W\d]{2}", name)) for name in names])
        return np.asarray(self._of_texts(names, self._usage(schema)) * are_words[:, None])

    def _usage(self, schema: Schema) -> Usage:
        """A study that pinned no weights is of format 1, and read every model alike."""
        pinned = schema.encoder and schema.encoder.weights_hash
        return usage_of(self.files) if pinned else Usage(window=256, whole=False)

    def _of_texts(self, texts: list[str], usage: Usage) -> Array:
        """A long text is read in windows, and each counts by its tokens."""
        tokenizer = load_tokenizer(self.files)
        dtype = fastest_dtype(self.device) if usage.whole else torch.float32
        model = load_model(self.files, self.device, dtype)
        tokens = tokenizer(
            [usage.prefix + text for text in texts],
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=usage.window
            or min(tokenizer.model_max_length, model.config.max_position_embeddings),
            return_overflowing_tokens=usage.whole,
            return_tensors="np",
        )
        windows = {name: torch.from_numpy(each).to(self.device) for name, each in tokens.items()}
        text_of = windows.pop("overflow_to_sample_mapping", None)
        # Only windows of one length go together: padding would change how a text's sums round.
        lengths, pooled = windows["attention_mask"].sum(1), []
        order = lengths.argsort(stable=True)
        for alike in order.split(lengths.unique(return_counts=True)[1].tolist()):
            length = int(lengths[alike[0]])
            for some in alike.split(TOKENS_AT_ONCE[self.device.type] // length + 1):
                states = model(**{name: each[some, :length] for name, each in windows.items()})[0]
                pooled.append(
                    length * states[:, : 1 if usage.first_token else None].float().mean(1)
                )
        parts, owners = (
            torch.cat(pooled).cpu(),
            (order if text_of is None else text_of[order]).cpu(),
        )
        vectors = normalize(parts.new_zeros(len(texts), parts.shape[1]).index_add(0, owners, parts))
        return np.asarray((vectors * vectors.shape[1] ** 0.5).numpy())
