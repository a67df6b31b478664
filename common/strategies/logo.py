"""`logo`: clusters by a model of the site's own, and from each the global model's most doubtful
row (Kim et al. 2023)."""

import warnings

import torch
from torch import Tensor

from common.learning.inference import outputs
from common.strategies.protocol import Picks, Pool, picks
from common.strategies.uncertainty import entropy_of


def choose(pool: Pool, budget: int) -> Picks:
    from sklearn.cluster import KMeans

    alone = pool.train_alone()

    def gradient_embedding(batch: Tensor) -> Tensor:
        latent, logits = outputs(alone, batch)
        return (1 - logits.softmax(1).amax(1, keepdim=True)) * latent

    points = pool.scores(gradient_embedding).cpu().numpy()
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct rows than clusters
        means = KMeans(budget, n_init=1, random_state=int(torch.randint(2**31, ())))
        clusters = torch.from_numpy(means.fit_predict(points))
    doubt = pool.scores(lambda batch: entropy_of(pool.global_model(batch).softmax(1))).cpu()
    leaders = [int(torch.where(clusters == each, doubt, -1).argmax()) for each in clusters.unique()]
    doubt[leaders] = torch.inf  # and an empty cluster's label goes to the next most doubtful row
    return picks(pool.candidates[doubt.topk(budget).indices], "variety")
