"""A study's model and its recipe."""

import math
from dataclasses import replace

import torch
from torch import nn

from common.errors import UserError
from common.imports import load_function
from common.learning.classifier import Classifier
from common.learning.ensemble import Blend, Ensemble, Members
from common.learning.layers import Dense, Lasso, perceptron, scale_input_gradients
from common.learning.probe import ProbeBlend, Probed, WithVectors
from common.learning.recipe import Recipe
from common.modalities import modality_of
from common.modalities.schema import Schema
from common.models import concepts
from common.study import Study
from common.study.explanation import ExplanationSettings
from common.study.training import TrainingSettings

ON_VECTORS = Recipe(
    hidden=(64,), learning_rate=0.1, prior_precision=4, input_dropout=0.1, pseudo_labels=3
)
USUAL_WIDTH = 384  # of those vectors
# How fast all columns together are learned, relative to the vectors beside them. Input by input, a
# few columns would be lost among a thousand dimensions.
COLUMNS_WEIGHT = 0.125
ARTIFACT_ENTRIES = 4_096  # of all classes together, which keeps an artifact under 10 KB


def build_model(
    study: TrainingSettings, schema: Schema, device: torch.device | None = None
) -> Classifier:
    """The model with its first weights, which depend on the seed alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(study.seed)
        own = study.model
        layers = _own_layers(own, schema) if own else _built_in_layers(study, schema)
    device = device or torch.device("cpu")
    match layers:
        case (Members() as members, Blend() as blend):
            return Ensemble(members, blend, device)
        case (WithVectors() as both, ProbeBlend() as head):
            return Probed(both, head, device)
    return Classifier(*layers, device)


def _built_in_layers(study: TrainingSettings, schema: Schema) -> tuple[nn.Module, nn.Module]:
    hidden, classes = tuple(study.hidden) or _tuned(study, schema).hidden, len(schema.classes)
    match study.network:
        case "concepts":
            if not schema.has_only_columns:
                raise UserError(
                    "The network 'concepts' takes only tables of numbers, dates and categories."
                )
            return concepts.ConceptNetwork(schema, hidden[0]), concepts.ClassHeads(
                classes, hidden[0]
            )
        case "linear":
            inputs = math.prod(schema.model_shape)
            return Lasso(inputs, classes, sparse=schema.is_sparse), nn.Identity()
        case "default":
            return _default_layers(schema, hidden)


def _default_layers(schema: Schema, hidden: tuple[int, ...]) -> tuple[nn.Module, nn.Module]:
    classes, pretrained = len(schema.classes), schema.encoder
    if schema.takes_features:
        network, head = modality_of(schema).network.layers(schema, hidden)
    else:
        network, head = perceptron(schema.model_shape[0], hidden), nn.Linear(hidden[-1], classes)
        if pretrained and (input_count := schema.column_inputs):
            factor = max(COLUMNS_WEIGHT * pretrained.width / input_count, 1)
            scale_input_gradients(network[0], input_count, factor)
    if not (pretrained and pretrained.probed):
        return network, head
    both = WithVectors(network, pretrained.width, takes_vectors=not schema.takes_features)
    return both, ProbeBlend(head, pretrained.width, classes)


def _own_layers(name: str, schema: Schema) -> tuple[nn.Module, nn.Module]:
    match load_function(name)(schema.model_shape, len(schema.classes)):
        case (nn.Module() as encoder, nn.Module() as head):
            return nn.Sequential(Dense(), encoder) if schema.is_sparse else encoder, head
    raise UserError(f"{name}(shape, classes) must return two torch modules: an encoder and a head.")


def _tuned(study: TrainingSettings, schema: Schema) -> Recipe:
    if study.network == "concepts":
        return concepts.RECIPE
    if schema.encoder and not schema.takes_features:
        rate = ON_VECTORS.learning_rate * min(USUAL_WIDTH / schema.encoder.width, 1)
        return replace(ON_VECTORS, learning_rate=rate)
    return modality_of(schema).network.recipe(schema)


def recipe_for(study: Study, schema: Schema) -> Recipe:
    recipe = _tuned(study, schema)
    if study.dp_sgd:  # its few steps take clipped gradients, so they can be longer
        rate = 7.5 * recipe.learning_rate
        recipe = replace(
            recipe, learning_rate=rate, shortens=0, rate_boost_until=0, drift_correction=False
        )
    recipe = replace(
        recipe,
        hidden=tuple(study.hidden) or recipe.hidden,
        learning_rate=study.learning_rate or recipe.learning_rate,
        epochs=study.epochs or recipe.epochs,
        # Control variates cancel only in a mean.
        drift_correction=recipe.drift_correction and study.averages,
    )
    if study.recipe == "tuned":
        return recipe
    return Recipe(
        recipe.hidden,
        recipe.learning_rate,
        recipe.epochs,
        recipe.batch_size,
        server_momentum=0,
        drift_correction=False,
        final_rate=1,
    )


def top_k(study: ExplanationSettings, schema: Schema) -> int:
    most = max(ARTIFACT_ENTRIES // len(schema.classes), 1)
    return study.top_k or min(modality_of(schema).features.TOP_K, most)
