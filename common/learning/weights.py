"""A model's state, as it is exchanged."""

import numpy as np

from common.record import Array, Record


class Weights(Record):
    """A model's floating-point state, flattened. Integer buffers are never exchanged."""

    parameters: Array
    buffers: Array

    @property
    def joined(self) -> Array:
        return np.concatenate([self.parameters, self.buffers])

    def replaced(self, joined: Array) -> Weights:
        parameters, buffers = np.split(joined.astype(np.float32), [len(self.parameters)])
        return Weights(parameters=parameters, buffers=buffers)
