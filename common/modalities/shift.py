"""Where rows to predict are unlike those that the model was trained on.

All that is known of the training rows is in the schema. docs/predicting.md lists the checks.
"""

import logging

import numpy as np
from scipy.special import bdtrc

from common.data.dataset import Table
from common.modalities import modality_of
from common.modalities.encoded import Encoded
from common.modalities.schema import Schema
from common.record import Array

log = logging.getLogger("fedlantern.data")
SIGNIFICANCE = 0.001
FEW_ROWS = 0.01  # the share of rows that any real data may have far out


def marks_of(table: Table, encoded: Encoded, schema: Schema) -> Array:
    """For each row, why its prediction is in doubt, or an empty string. Logs the warnings."""
    marks = np.full(len(table), "", object)
    for rows, mark, warning in modality_of(schema).encoding.shifts(table, encoded, schema):
        at = np.flatnonzero(rows)
        if mark:
            marks[at] = [f"{earlier}; {mark}" if earlier else mark for earlier in marks[at]]
        if warning and len(at):
            share = float(f"{100 * rows.mean():.3g}")
            log.warning("In %d of %d rows (%g%%), %s", len(at), len(table), share, warning)
    return marks


def significant(rows: Array, share: float) -> bool:
    """Whether these are more rows than chance would give, at this share."""
    count = int(rows.sum())
    return count > 0 and bool(bdtrc(count - 1, len(rows), min(max(share, 0), 1)) < SIGNIFICANCE)
