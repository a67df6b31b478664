"""A table's effects, as a small artifact."""

import numpy as np

from common.modalities.table.effects import Effects
from common.modalities.table.levels import GROUPS, Levels
from common.protocol.artifact import compress, expand
from common.protocol.replies import Curves
from common.protocol.wire import MalformedError

# Values over all classes, of one byte each before compression.
MAX_EFFECTS, MAX_FINAL_EFFECTS = 3_000, 100_000
UNIT = 1_000  # the L2 bound of a class's effects


def as_curves(effects: Effects, levels: Levels, *, is_final: bool = False) -> Curves:
    """Quantise `effects`, omitting each class's smallest curves that exceed the size limit.

    Args:
        effects: A site's surrogate.
        levels: The levels of the schema's columns.
        is_final: Whether the run may publish these, which raises the limit to MAX_FINAL_EFFECTS.
    """
    sizes, counts = effects.sizes(levels), np.diff(levels.starts)
    order = np.argsort(-sizes, axis=1, kind="stable")
    limit = max((MAX_FINAL_EFFECTS if is_final else MAX_EFFECTS) // len(sizes), counts.max())
    is_omitted = np.take_along_axis(np.cumsum(counts[order], axis=1) > limit, np.argsort(order), 1)
    main = effects.main * ~is_omitted[:, levels.column]
    every = np.hstack([main, effects.joint.reshape(len(main), -1)])
    return Curves(
        effects=compress(every / UNIT, every.shape[1]),
        pairs=effects.pairs,
        omitted=np.packbits(is_omitted) if is_omitted.any() else None,
    )


def as_effects(curves: Curves, classes: int, levels: Levels) -> Effects:
    pairs, shape = curves.pairs, (classes, len(levels.columns))
    if len(set(pairs)) < len(pairs) or not all(0 <= a < b < len(levels.columns) for a, b in pairs):
        raise MalformedError("a pair of columns that the schema lacks")
    every = UNIT * expand(curves.effects, (classes, len(levels) + len(pairs) * GROUPS**2))
    main, joint = np.split(every, [len(levels)], axis=1)
    is_missing = np.zeros(shape, bool)
    if (bits := curves.omitted) is not None:
        if bits.dtype != np.uint8 or bits.shape != np.packbits(is_missing).shape:
            raise MalformedError("a bitmap of omitted curves with the wrong shape")
        is_missing = np.unpackbits(bits, count=is_missing.size).reshape(shape).astype(bool)
    joint = joint.reshape(classes, len(pairs), GROUPS, GROUPS)
    return Effects(main=main, pairs=pairs, joint=joint, is_missing=is_missing)
