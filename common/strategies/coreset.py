"""`coreset`: greedy k-centre in the local model's latent space, from the labelled rows
(Sener and Savarese 2018)."""

import torch

from common.learning.inference import outputs
from common.strategies.protocol import Picks, Pool, picks

BLOCK = 2_048


def choose(pool: Pool, budget: int) -> Picks:
    local = pool.train_local()
    points = pool.scores(lambda batch: outputs(local, batch).latent)
    nearest = points.new_full((len(points),), torch.inf)
    if len(pool.labelled):
        centres = pool.scores(lambda batch: outputs(local, batch).latent, pool.labelled)
        for some in centres.split(BLOCK):
            distances = [torch.cdist(part, some).amin(1) for part in points.split(BLOCK)]
            nearest = torch.minimum(nearest, torch.cat(distances))
    chosen = []
    for _ in range(budget):
        chosen.append(farthest := int(nearest.argmax()))
        nearest = torch.minimum(nearest, (points - points[farthest]).norm(dim=1))
        nearest[farthest] = -1
    return picks(pool.candidates[chosen], "variety")
