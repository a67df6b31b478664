"""Local training: a few steps of SGD on rows that are already on the device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from client_app.training.memorising import memorising
from client_app.training.preconditioning import PreconditionedSteps, estimate_squares
from common.learning.classifier import Classifier
from common.learning.ensemble import Ensemble
from common.learning.layers import shifted
from common.learning.recipe import Plan, Recipe
from common.learning.tensors import entries, split_rows, take

MAX_GRADIENT_NORM = 5.0
BATCHES_AT_ONCE = 8
FEW_ROWS = 512  # an exchange's batches hold them all


def train(
    model: Classifier,
    inputs: Tensor,
    rows: Tensor,
    labels: Tensor,
    recipe: Recipe,
    plan: Plan,
    correction: Tensor | None = None,
    squares: Tensor | None = None,
) -> None:
    """Updates `model` in place. `labels` are those of `rows`; `correction` joins every gradient.

    An ensemble's steps are scaled by `squares`, which are estimated from `inputs` if absent.
    """

    def plain_step(gradient: Tensor) -> None:
        gradient /= torch.linalg.vector_norm(gradient).div_(MAX_GRADIENT_NORM).clamp_(min=1)
        if correction is not None:
            gradient += correction
        gradient.add_(model.flat, alpha=plan.weight_decay)
        model.flat.sub_(gradient, alpha=plan.learning_rate)

    scaled_step = None
    if isinstance(model, Ensemble):
        by_heart = memorising(model, inputs, rows, labels, plan.labels)
        if squares is None:
            squares = estimate_squares(model, inputs, min(len(rows), recipe.batch_size))
        scaled_step = PreconditionedSteps(model, plan, squares, correction, by_heart)
    model.train()
    rows, labels, offsets = _with_rare_classes_repeated(rows, labels, recipe, plan)
    for batch, targets in _batches(inputs, rows, labels, recipe, plan):
        (scaled_step or plain_step)(model.gradient(batch, targets, offsets))
    model.eval()


def _with_rare_classes_repeated(
    rows: Tensor, labels: Tensor, recipe: Recipe, plan: Plan
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The rows, labels and logit offsets, with repeats of a class that most batches would miss.

    Adding the log of the repeats to the logits while training leaves the probabilities true.
    A class that is rare only here is left alone: repeating it makes skewed sites drift further.
    """
    if not (recipe.least_share and plan.rare_classes) or len(rows) <= FEW_ROWS:
        return rows, labels, None
    counts = torch.bincount(labels, minlength=max(plan.rare_classes) + 1)
    wanted = torch.zeros_like(counts)
    wanted[plan.rare_classes] = int(recipe.least_share * len(rows) / len(counts))
    repeats = torch.where(counts > 0, wanted // counts.clamp(min=1), 1).clamp(min=1)
    chosen = torch.repeat_interleave(repeats[labels])
    return rows[chosen], labels[chosen], repeats.log()


def _batches(
    inputs: Tensor, rows: Tensor, labels: Tensor, recipe: Recipe, plan: Plan
) -> Iterator[tuple[Tensor, Tensor]]:
    """Equal batches, through as many shuffled passes as the steps need."""
    steps, full = plan.steps, min(recipe.batch_size, len(rows))
    size = min(full, max(round(full * plan.batch_share), 2))  # batch norm cannot take one row
    passes = [torch.randperm(len(rows)) for _ in range(-(-steps * size // len(rows)))]
    order = torch.cat(passes)[: steps * size].to(rows.device)
    for block in order.split(size * (1 if inputs.dim() == 4 else BATCHES_AT_ONCE)):
        batches = _augmented(take(inputs, rows[block]), recipe)
        yield from zip(split_rows(batches, size), labels[block].split(size), strict=True)


def _augmented(batch: Tensor, recipe: Recipe) -> Tensor:
    if recipe.input_dropout:
        values = entries(batch)
        values *= (torch.rand_like(values) >= recipe.input_dropout) / (1 - recipe.input_dropout)
    return shifted(batch, recipe.shift) if recipe.shift else batch
