"""The default network over words."""

import math
from dataclasses import replace

from torch import nn

from common.learning.layers import perceptron
from common.learning.recipe import Recipe
from common.modalities.schema import Schema

FEW_CLASSES, MOST_GROWTH = 4, 4
WORDS_TO_SPARE = 20  # In a shorter text, a dropped word is often the only one that tells.

ON_WORDS = Recipe(
    hidden=(32,),
    learning_rate=0.05,
    prior_precision=4,
    input_dropout=0.5,
    pseudo_labels=3,
    rate_boost_until=1_000,
)


def recipe(schema: Schema) -> Recipe:
    """`ON_WORDS`, wider and faster for many classes, and with less dropout for short texts."""
    assert schema.vocabulary
    if schema.vocabulary.word_model == "fixed":
        return ON_WORDS
    # Each class has fewer of a batch's rows, so its weights would learn too slowly.
    growth = min(max(math.sqrt(len(schema.classes) / FEW_CLASSES), 1), MOST_GROWTH)
    words_a_text = sum(math.exp(1 - idf) for idf in schema.vocabulary.idf)
    return replace(
        ON_WORDS,
        hidden=(round(ON_WORDS.hidden[0] * growth),),
        learning_rate=ON_WORDS.learning_rate * growth,
        input_dropout=ON_WORDS.input_dropout * min(words_a_text / WORDS_TO_SPARE, 1),
    )


def layers(schema: Schema, hidden: tuple[int, ...]) -> tuple[nn.Module, nn.Module]:
    encoder = perceptron(len(schema.features.of_input), hidden, sparse=True)
    return encoder, nn.Linear(hidden[-1], len(schema.classes))
