"""SCAFFOLD (Karimireddy et al. 2020), with a control variate that never leaves the site.

After an exchange, a site that holds n labels and ended at weights y adds
gain * n * (y - average) / (steps * learning rate) to its variate. These terms sum to zero over
the sites whatever each n is, so the variates stay centred as their shares of the average change.
A gradient is corrected by the variate over the current n.
"""

import numpy as np
import safetensors.numpy

from client_app.labels.store import Store
from common.protocol.requests import Train
from common.record import Array

_NOTE = "drift"


def control_variate(store: Store, request: Train) -> Array:
    average = request.last_average if request.in_last_average else None
    if average is None or not (saved := store.recall(request.run, _NOTE, request.step - 1)):
        return np.zeros_like(request.weights.parameters)
    last = safetensors.numpy.load(saved)
    return np.asarray(last["before_average"] - last["gain"] * average)


def remember(store: Store, request: Train, variate: Array, ended_at: Array, labels: int) -> None:
    assert request.plan
    gain = np.array(
        [request.plan.drift_gain * labels / (request.plan.steps * request.plan.learning_rate)],
        np.float32,
    )
    saved = safetensors.numpy.save({"before_average": variate + gain * ended_at, "gain": gain})
    with store.transaction():
        store.note(request.run, _NOTE, saved, request.step)
        store.forget(request.run, _NOTE, before=request.step - 1, except_step=request.saved_step)
