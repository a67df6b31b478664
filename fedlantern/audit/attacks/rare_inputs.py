"""Members from the weights of rare words and categories, which stay inert until a row has them."""

from functools import partial

import numpy as np
from scipy import sparse

from common.learning.classifier import Classifier
from common.learning.ensemble import Ensemble
from common.learning.layers import SparseLinear
from common.learning.tensors import scipy_rows
from common.protocol.requests import Train
from common.protocol.statistics.protocol import Statistic
from common.protocol.statistics.training import GradientSquares, WeightChange
from common.record import Array
from fedlantern.audit.game import Attack, AttackContext, Challenge, Evidence, Secret
from fedlantern.audit.transcript import Observation

MIN_ENERGY = 1e-12
PROOF_RATIO = 1e3  # of an input's energy to that of every input which no candidate has


def attack_rare_inputs(
    statistic: type[Statistic], context: AttackContext, challenge: Challenge
) -> Evidence | None:
    """A row is likely a member if the energy of its rarest inputs jumps when it is queried."""
    increments = list(context.find_increments(statistic))
    indices = _locate_input_weights(context.load_model(context.final_weights))
    if not increments or indices is None:
        return None
    presence = scipy_rows(context.candidates.inputs)[:, : len(indices)] != 0
    presence = sparse.csr_array(presence, dtype=float)
    evidence = Evidence.create_empty(challenge, 4)
    for current, previous, new_rows in increments:
        if not len(trials := new_rows[challenge.is_trial[new_rows]]):
            continue
        holder_counts = presence.T @ context.mask_rows(current)
        energy = _measure_energy(statistic, current, indices)
        baseline = np.full_like(energy, np.quantile(energy, 0.1))
        if previous:
            baseline = _measure_energy(statistic, previous, indices)
        jumps = np.log(energy / baseline)
        jumps -= np.median(jumps)
        rarity = 1 / np.maximum(holder_counts, 1) ** 2
        weighted = presence[trials] * rarity
        norms = np.sqrt(weighted.power(2).sum(axis=1)) + MIN_ENERGY
        levels = np.log(energy / np.median(energy))
        evidence.features[trials] = np.column_stack(
            [weighted @ jumps / norms, weighted @ jumps, weighted @ levels / norms, weighted.sum(1)]
        )
        is_unused = holder_counts == 0
        if is_unused.any() and _is_exact(statistic, current):
            floor = np.maximum(energy[is_unused].max(), baseline)
            is_proof = (holder_counts == 1) & (energy > PROOF_RATIO * floor)
            evidence.certainty[trials] = presence[trials] @ is_proof > 0
    return evidence


def _locate_input_weights(model: Classifier) -> Array | None:
    """[inputs, units]: the indices in `model.flat` of the weights that read each input."""
    first_layer = next((each for each in model.modules() if isinstance(each, SparseLinear)), None)
    if isinstance(model, Ensemble):
        weights = model.encoder.first.T[: model.encoder.code.inputs]
    elif first_layer:
        weights = first_layer.weight
    else:
        return None
    # Every trainable parameter is a view of `model.flat`.
    rows, columns = np.indices(weights.shape)
    offset = weights.storage_offset()
    return np.asarray(offset + rows * weights.stride(0) + columns * weights.stride(1))


def _measure_energy(statistic: type[Statistic], observation: Observation, indices: Array) -> Array:
    """[inputs]: the mean square of the gradient of each input's weights."""
    values = observation.totals[statistic].values[indices]
    if statistic is WeightChange:  # less weight decay, which is a multiple of the weights
        assert observation.request.weights
        weights = observation.request.weights.parameters[indices].astype(float)
        decays = (values * weights).sum(axis=1) / (np.square(weights).sum(axis=1) + MIN_ENERGY)
        values = np.square(values - np.median(decays) * weights)
    return np.asarray(np.abs(values).mean(axis=1) + MIN_ENERGY)


def _is_exact(statistic: type[Statistic], observation: Observation) -> bool:
    """Whether only a labelled row can move an input's weights."""
    request = observation.request
    has_pseudo_labels = isinstance(request, Train) and request.plan and request.plan.pseudo_labels
    return not (has_pseudo_labels or observation.totals[statistic].variance)


ATTACKS = tuple(
    Attack(name, "transcript", (Secret.MEMBERSHIP,), partial(attack_rare_inputs, each), (each,))
    for name, each in [("new-inputs", WeightChange), ("gradient-squares", GradientSquares)]
)
