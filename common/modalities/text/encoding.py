"""Texts as TF-IDF rows, and as a pretrained encoder's vectors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

from common.data.dataset import Table
from common.learning.tensors import csr_tensor
from common.modalities.embedding import Embedder
from common.modalities.encoded import Encoded
from common.modalities.protocol import Finding
from common.modalities.schema import Schema, Vocabulary
from common.modalities.shift import significant
from common.modalities.table.encoding import encode_columns
from common.modalities.table.shift import column_shifts
from common.modalities.text.embedding import TextEmbedder
from common.modalities.text.words import word_counts

# The length of a text's vector. Each word is in few rows, so at length 1 its weight would learn far
# more slowly than the biases, and no one learning rate would suit both.
TEXT_LENGTH = 16
TEXT_LENGTH_BESIDE_COLUMNS = 4  # so that it does not drown them
TEXTS_UNREAD = 0.05  # the share of texts that may well hold only rare words


def embedder(name: str, device: torch.device, cache: Path | None) -> Embedder:
    return TextEmbedder(name, device, cache)


def encode(table: Table, schema: Schema, embed: Embedder | None) -> Encoded:
    assert schema.vocabulary
    columns = encode_columns(table, schema)
    length = TEXT_LENGTH_BESIDE_COLUMNS if schema.columns else TEXT_LENGTH
    words = _tf_idf(table, schema.vocabulary) * length
    named = sparse.hstack([sparse.csr_array(columns), words], format="csr")
    if not (embed and schema.encoder):
        return Encoded(csr_tensor(named))
    vectors = schema.encoder.standardised(embed.vectors(table, schema))
    if not schema.takes_features:
        return Encoded(torch.from_numpy(np.hstack([columns, vectors])), csr_tensor(named))
    every = sparse.csr_array(np.ones_like(vectors))  # Zeros are stored too, for `split_off`.
    every.data = vectors.ravel()
    return Encoded(csr_tensor(sparse.hstack([named, every], format="csr")), csr_tensor(named))


def shifts(table: Table, encoded: Encoded, schema: Schema) -> Iterator[Finding]:
    yield from column_shifts(table, schema)
    if schema.vocabulary and not schema.encoder:
        written = np.array([bool(text.strip()) for text in table.texts])
        unread = written & (word_counts(table).over(schema.vocabulary.words).sum(axis=1) == 0)
        surprising = unread.all() or significant(unread, TEXTS_UNREAD)
        warning = "the text has no word that the model knows. Check its language."
        yield Finding(unread, "no word is known", warning if surprising else None)


def _tf_idf(table: Table, vocabulary: Vocabulary) -> sparse.csr_array:
    words = word_counts(table).over(vocabulary.words, any_ending=vocabulary.word_model == "adapted")
    words.sort_indices()
    words.data = (1 + np.log(words.data)) * np.array(vocabulary.idf, np.float32)[words.indices]
    norms = np.sqrt(words.power(2).sum(axis=1))
    words.data /= np.repeat(norms, np.diff(words.indptr))
    return words
