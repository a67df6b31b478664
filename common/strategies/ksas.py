"""`ksas`: knowledge-specialised active sampling (Cao et al. 2023)."""

import torch
from torch import Tensor

from common.strategies.protocol import Picks, Pool


def score(local: Tensor, global_: Tensor, labels: Tensor) -> Tensor:
    """Symmetric KL between two sets of logits, each reweighted by the site's class counts."""
    class_counts = torch.bincount(labels, minlength=local.shape[1])
    held = class_counts > 0
    log_p, log_q = (
        (logits[:, held] + class_counts[held].log()).log_softmax(1) for logits in (local, global_)
    )
    return ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(1)


def choose(pool: Pool, budget: int) -> Picks:
    local = pool.train_local()
    return pool.best(
        lambda batch: score(local(batch), pool.global_model(batch), pool.labels),
        budget,
        "disagreement",
    )
