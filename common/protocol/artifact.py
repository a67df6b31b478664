"""xFedAlign's artifact: for each class the k largest attributions, signed, in 8 bits."""

import zlib

import numpy as np

from common.protocol.replies import Artifact
from common.protocol.wire import MalformedError
from common.record import Array

LEVELS = 127
L2_BOUND = 1.0


def compress(attributions: Array, k: int) -> Artifact:
    """`attributions` is [classes, features]; a row of zeros is a class that the site lacks."""
    smaller = np.argsort(-np.abs(attributions), axis=1, kind="stable")[:, k:]
    kept = attributions.astype(np.float32)
    np.put_along_axis(kept, smaller, 0, axis=1)
    kept = _clipped(kept)
    scales = np.abs(kept).max(axis=1) / LEVELS
    levels = np.rint(kept / np.where(scales > 0, scales, 1)[:, None]).astype(np.int8)
    # Deflating the runs of zeros takes fewer bytes than listing the indices would.
    return Artifact(scales=scales, levels=np.frombuffer(zlib.compress(levels.tobytes(), 9), "u1"))


def expand(artifact: Artifact, shape: tuple[int, int]) -> Array:
    """The attributions again. They are clipped anew, since the sender is not trusted to."""
    try:
        levels = zlib.decompressobj().decompress(artifact.levels.tobytes(), shape[0] * shape[1] + 1)
        scales = artifact.scales.reshape(shape[0], 1)
        values = np.frombuffer(levels, np.int8).reshape(shape) * scales.astype(np.float32)
    except (zlib.error, ValueError) as error:
        raise MalformedError("an artifact of the wrong shape") from error
    if not ((scales >= 0) & (scales <= L2_BOUND)).all():
        raise MalformedError("an artifact out of range")
    return _clipped(values)


def _clipped(rows: Array) -> Array:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows * (L2_BOUND / np.maximum(norms, L2_BOUND)), np.float32)
