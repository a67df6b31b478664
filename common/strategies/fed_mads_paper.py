"""`fed-mads-paper`: lines 4 to 10 of Fed-MADS's Algorithm 1, as published."""

from torch import Tensor

from common.learning.inference import Outputs, outputs
from common.strategies.protocol import Picks, Pool, picks


def score(local: Outputs, global_: Outputs, beta: float) -> Tensor:
    """[rows]: KL(softmax z_local || softmax z_global) + beta * H(p_local, p_global). Lines 6-8."""
    # With p = softmax(z), log p is z less a constant that the largest of each gives away. That
    # saves a third of the exponentials, which take longer than a small network does.
    p, z = local.latent.softmax(1), local.latent
    divergence = p.amax(1).log() - z.amax(1) - global_.latent.log_softmax(1).sub_(z).mul_(p).sum(1)
    # Classes first: with few of them, a softmax along the rows is several times slower.
    own, shared = local.logits.T.contiguous(), global_.logits.T.contiguous()
    return divergence - beta * (own.softmax(0) * shared.log_softmax(0)).sum(0)


def best_of(pool: Pool, rows: Tensor, budget: int) -> Tensor:
    """[budget]: those of `rows` with the highest score."""
    local = pool.train_local()
    scores = pool.scores(
        lambda batch: score(outputs(local, batch), outputs(pool.global_model, batch), pool.beta),
        rows,
    )
    return rows[scores.topk(budget).indices]


def choose(pool: Pool, budget: int) -> Picks:
    return picks(best_of(pool, pool.candidates, budget), "disagreement")
