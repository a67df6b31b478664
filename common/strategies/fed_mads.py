"""`fed-mads`: the published score, with the guards that it needs when sites differ.

Under label skew, disagreement between the local and the global model mostly measures the site's
class mix. So the score only ranks a shortlist of rows that the global model is unsure of. The
other guards are a budget that sites share by that shortlist, and a search for missing classes.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from common.learning.inference import margins
from common.learning.probe import Probed
from common.learning.tensors import sample
from common.record import Array
from common.strategies.fed_mads_paper import best_of
from common.strategies.geometry import coordinates, spread_out, typical, without_near_copies
from common.strategies.protocol import Picks, Pool, picks

SHORTLIST = 3  # rows of smallest margin that are considered, for each label to be asked for
OUTLIERS = 100
ROUNDS_OF_SEARCH = 5
TYPICAL_UNTIL = 7  # labels a class, over a pretrained encoder


def choose(pool: Pool, budget: int) -> Picks:
    if isinstance(model := pool.global_model, Probed) and (
        (pool.ask.labels < TYPICAL_UNTIL * len(model.head.bias) or not pool.ask.model_is_trained)
        and pool.round <= ROUNDS_OF_SEARCH
    ):
        return picks(typical(pool, model.vectors, budget), "typical")
    searching = _search_budget(pool, budget)
    chosen = picks(_unusual(pool, searching), "unusual") if searching else {}
    if searching == budget:
        return chosen
    taken = torch.tensor(list(chosen), dtype=torch.long, device=pool.candidates.device)
    pool = replace(pool, candidates=pool.candidates[~torch.isin(pool.candidates, taken)])
    budget -= searching
    if not pool.ask.model_is_trained:
        rows = sample(pool.candidates, 50 * budget)
        return chosen | picks(rows[spread_out(coordinates(pool, rows), budget)], "variety")
    doubt = margins(pool.logits[pool.candidates])
    doubtful = without_near_copies(pool, doubt, budget, SHORTLIST * budget)
    return chosen | picks(best_of(pool, doubtful, budget), "doubt")


def shortlist(margins: Array, labels: int) -> Array:
    """The share of each bin of the federation's `margins` that is among the most doubtful rows."""
    taken = np.clip(SHORTLIST * labels - (np.cumsum(margins) - margins), 0, margins)
    return np.asarray(taken / np.maximum(margins, 1)).clip(0, 1)


def _search_budget(pool: Pool, budget: int) -> int:
    """The cold start: how many labels go to finding classes that no site has yet."""
    if pool.ask.classes_found < 2:
        return budget
    # A declared class may never turn up, so the search for a third one ends.
    return budget // 3 if pool.ask.classes_scarce and pool.round <= ROUNDS_OF_SEARCH else 0


def _unusual(pool: Pool, budget: int) -> Tensor:
    parts = pool.candidates.split(2**16)  # the coordinates of all would be a copy of the pool
    centre = torch.stack([coordinates(pool, part).sum(0) for part in parts]).sum(0)
    centre /= len(pool.candidates)
    distances = torch.cat([(coordinates(pool, part) - centre).norm(dim=1) for part in parts])
    farthest = distances.topk(min(max(OUTLIERS, 2 * budget), len(distances))).indices
    rows = pool.candidates[farthest]
    return rows[spread_out(coordinates(pool, rows), budget)]
