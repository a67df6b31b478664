"""White-box attacks on the sequence of weights, around the exchange that first trains on a row."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from common.data.labels import UNLABELLED
from common.learning.classifier import Classifier
from common.learning.tensors import take
from common.protocol.requests import Train
from common.protocol.statistics.training import WeightChange
from common.record import Array
from fedlantern.audit.game import (
    TRAINING_SECRETS,
    Attack,
    AttackContext,
    Challenge,
    Evidence,
    Increment,
)

RIDGE_PENALTIES = 0.05, 5.0  # the first separates similar rows, and the second withstands noise
SCALE_FLOOR = 0.1  # of the mean scale of a parameter
LAGS = 0, 1, 2, 4, 8  # exchanges after the first that trains on a row


def attack_gradients(context: AttackContext, challenge: Challenge) -> Evidence | None:
    """Regress an exchange's weight change on the gradients of its new candidates.

    The changes just before they were queried are covariates, and stand for all earlier rows.
    """
    sequences = defaultdict(list)
    for increment in context.find_increments(WeightChange):
        sequences[increment.current.sites].append(increment)
    evidence = Evidence.create_empty(challenge, 4 * len(RIDGE_PENALTIES))
    for sequence in sequences.values():
        size = len(context.final_weights.parameters)
        changes = [_read_weight_change(each)[:size] for each in sequence]
        change_scales = _compute_scales(torch.stack(changes))
        for index, (current, _, new_rows) in enumerate(sequence):
            if not len(trials := new_rows[challenge.is_trial[new_rows]]):
                continue
            assert current.request.weights
            model = context.load_model(current.request.weights)
            gradients = torch.stack(
                [
                    _sum_gradients(context, model, [row], challenge.hypotheses[:, 1])
                    - _sum_gradients(context, model, [row], challenge.hypotheses[:, 0])
                    for row in trials
                ]
            )
            # What the new rows, and the earlier ones, are expected to add.
            old_rows = np.setdiff1d(np.flatnonzero(context.mask_rows(current)), new_rows)
            expected = [
                sum(_sum_gradients(context, model, rows, each) for each in challenge.hypotheses.T)
                for rows in (new_rows, old_rows[-1_000:])
            ]
            gradients = torch.vstack([gradients, *map(torch.as_tensor, expected)])
            history = torch.stack([model.flat.cpu(), *changes[max(index - 2, 0) : index]])
            outcomes = torch.stack([changes[index], changes[min(index + 1, len(changes) - 1)]])
            # Scaled as a preconditioner would, and unscaled, which suits added noise.
            scalings = [(_compute_scales(gradients[: len(trials)]), change_scales)]
            scalings.append((torch.ones(1), torch.ones(1)))
            evidence.features[trials] = np.hstack(
                [
                    _regress(
                        torch.vstack([gradients / gradient_scale, history / change_scale]),
                        outcomes / change_scale,
                        len(trials),
                    )
                    for gradient_scale, change_scale in scalings
                ]
            )
    return evidence if sequences else None


def attack_loss_trajectory(context: AttackContext, challenge: Challenge) -> Evidence | None:
    """How far each member of the model moves towards a hypothesis once the row is queried."""
    weights = {
        request.step: request.weights
        for request in (each.request for each in context.observations)
        if isinstance(request, Train) and request.plan
    }
    last_step = max(weights) + 1
    weights[last_step] = context.final_weights
    steps = np.minimum(context.first_steps[:, None] + LAGS, last_step)
    log_odds = None  # [members of the model, lags, candidates, classes]
    for step in np.unique(steps[challenge.is_trial]):
        rows, lags = ((steps == step) & challenge.is_trial[:, None]).nonzero()
        values = context.compute_log_odds(context.load_model(weights[step]), rows)
        if log_odds is None:
            log_odds = np.zeros((len(values), len(LAGS), len(steps), context.class_count))
        log_odds[:, lags, rows] = values
    assert log_odds is not None
    contrasts = challenge.contrast_hypotheses(log_odds)
    contrasts[:, 1:] -= contrasts[:, :1].copy()
    return Evidence.create_empty(challenge)._replace(features=contrasts.reshape(-1, len(steps)).T)


def _read_weight_change(increment: Increment) -> Tensor:
    return torch.from_numpy(increment.current.totals[WeightChange].values).float()


def _sum_gradients(
    context: AttackContext, model: Classifier, rows: Array | list[int], targets: Array
) -> Tensor:
    candidates, labelled = context.candidates, np.array(rows, int)[targets[rows] != UNLABELLED]
    if not len(labelled):
        return torch.zeros(len(model.flat))
    batch = take(candidates.inputs, candidates.tensor(labelled))
    with torch.enable_grad():
        return len(labelled) * model.gradient(batch, candidates.tensor(targets[labelled])).cpu()


def _compute_scales(vectors: Tensor) -> Tensor:
    scales = vectors.square().mean(0).sqrt()
    return scales + SCALE_FLOOR * scales.mean() + 1e-20


def _regress(regressors: Tensor, outcomes: Tensor, trial_count: int) -> Array:
    """[trials, penalties * outcomes]: the standardised coefficients of the first regressors."""
    regressors = torch.nn.functional.normalize(regressors)
    gram, products = (regressors @ regressors.T).double(), (regressors @ outcomes.T).double()
    is_trial = torch.arange(len(gram)) < trial_count
    coefficients = torch.hstack(
        [
            torch.linalg.solve(gram + torch.diag(penalty * is_trial + 1e-4), -products)[is_trial]
            for penalty in RIDGE_PENALTIES
        ]
    )
    return (coefficients / (coefficients.square().mean(0).sqrt() + 1e-20)).numpy()


ATTACKS = (
    Attack("gradients", "transcript", TRAINING_SECRETS, attack_gradients, (WeightChange,)),
    Attack("loss-trajectory", "transcript", TRAINING_SECRETS, attack_loss_trajectory),
)
