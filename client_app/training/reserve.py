"""Labels that a site had before the run, of which some are held back and let in round by round.

A blend is judged on labels that the model has not yet learned. Without any, it would keep trusting
the members that have learned the noise.
"""

import numpy as np

from client_app.data.rows import Rows
from common.data.labels import UNLABELLED
from common.data.people import enough
from common.data.row_keys import mix
from common.record import Array

FEWEST_LABELS = 25  # that a site must have had, to hold any back
_SALT = np.uint64(0x5EED)  # so that the draw owes nothing to that of the hold-out


def without_reserve(rows: Rows, share: float, most: float, min_count: int) -> Array:
    """The places of the labelled rows to train on, as `share` falls from `most` to none."""
    labelled = np.flatnonzero(rows.targets != UNLABELLED)
    if not share or (were_there := ~np.isin(labelled, rows.chosen)).sum() < FEWEST_LABELS:
        return labelled
    people = rows.data.people[labelled]
    draws = np.where(were_there, mix(people.view(np.uint64) ^ _SALT) / 2.0**64, 1)
    can_spare = enough(people[draws >= most], min_count)
    return labelled[draws >= min(share, most)] if can_spare else labelled
