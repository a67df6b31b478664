"""LR-XFL's entropy-based network (Zhang and Yu 2024), over named concepts such as `age > 60`."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from common.learning.layers import Penalised
from common.modalities.schema import CategoryColumn, Schema
from common.modalities.table.network import BASE_RECIPE
from common.rules import Condition, conditions_on

TEMPERATURE, ENTROPY_WEIGHT = 0.7, 1e-4
DEVIATIONS = (-4, -2, -1, -0.5, 0, 0.5, 1, 2, 4)  # near which a number is cut
BLUR = 0.25  # of a cut, in deviations, so that a concept has a gradient


RECIPE = replace(BASE_RECIPE, hidden=(20,), prior_precision=4, drift_correction=False)


def concepts_of(schema: Schema) -> dict[Condition, tuple[int, float, float]]:
    """For each concept: its input, and the values of that input at which it is 0 and 1."""
    concepts: dict[Condition, tuple[int, float, float]] = {}
    for number, column in enumerate(schema.columns):
        first = int(schema.features.first_input[number])
        options = [each for each in conditions_on(schema, number) if each.test in (">", "=")]
        if isinstance(column, CategoryColumn):
            concepts |= {each: (first + int(each.value), 0.0, 1.0) for each in options}
        elif column.is_flag:
            concepts[options[0]] = first, column.as_input(0), column.as_input(1)
        else:
            gap = 0.5 * (column.cuts == "whole")  # `> 2` turns true between 2 and 3
            cuts = {each: (each.value + gap - column.mean) / column.scale for each in options}
            for deviations in DEVIATIONS:
                nearest = min((abs(cut - deviations), each) for each, cut in cuts.items())[1]
                cut = math.asinh(cuts[nearest])
                concepts[nearest] = first, cut - BLUR / 2, cut + BLUR / 2
    return concepts


class ConceptNetwork(Penalised):
    """The encoder: for each class, a hidden layer that sees the concepts relevant to it."""

    inputs: Tensor
    zeros: Tensor
    ones: Tensor

    def __init__(self, schema: Schema, hidden: int) -> None:
        super().__init__()
        concepts, classes = concepts_of(schema), len(schema.classes)
        self.concepts = list(concepts)
        columns = zip(*concepts.values(), strict=True)
        for name, values in zip(("inputs", "zeros", "ones"), columns, strict=True):
            self.register_buffer(name, torch.tensor(values), persistent=False)
        # A small start, so that no concept is relevant by chance.
        self.weight = nn.Parameter(torch.randn(classes, hidden, len(concepts)) * 0.01)
        self.bias = nn.Parameter(torch.full((classes * hidden,), 0.1))

    def relevance(self) -> Tensor:
        """[classes, concepts], summing to 1 for each class."""
        return (self.weight.abs().sum(1) / TEMPERATURE).softmax(1)

    def gates(self) -> Tensor:
        relevance = self.relevance()
        return relevance / relevance.amax(1, keepdim=True)

    def kept(self, class_number: int) -> list[Condition]:
        return [self.concepts[at] for at in (self.gates()[class_number] > 0.5).nonzero()[:, 0]]

    def penalty(self) -> Tensor:
        relevance = self.relevance()
        return -ENTROPY_WEIGHT * (relevance * relevance.clamp(min=1e-30).log()).sum()

    def forward(self, rows: Tensor) -> Tensor:
        truth = (rows.index_select(1, self.inputs) - self.zeros) / (self.ones - self.zeros)
        # A concept learns as if its gate were open. Under SGD a closed one could never reopen.
        gated = self.weight + (self.weight * (self.gates()[:, None] - 1)).detach()
        gated = gated.flatten(0, 1)
        return nn.functional.leaky_relu(truth.clamp(0, 1) @ gated.T + self.bias)


class ClassHeads(nn.Module):
    """Each class's logit, from its own part of the hidden layer."""

    def __init__(self, classes: int, hidden: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(classes, hidden) / hidden**0.5)
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, hidden: Tensor) -> Tensor:
        return (hidden.view(-1, *self.weight.shape) * self.weight).sum(2) + self.bias
