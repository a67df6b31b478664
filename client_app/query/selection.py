"""Which rows a site asks about: the strategy's choice, and a random few to measure accuracy."""

from client_app.data.rows import Rows
from client_app.training.local import LocalTrainer
from common.learning.tensors import sample
from common.protocol.requests import Train
from common.strategies.protocol import Pool, Reason, Strategy, picks

AUDITED = 5  # one query in so many is drawn from the held-out rows, to measure accuracy


def pool_of(rows: Rows, trainer: LocalTrainer, request: Train, beta: float) -> Pool:
    assert request.ask
    return Pool(
        inputs=rows.inputs,
        candidates=rows.candidates,
        labelled=rows.labelled,
        labels=rows.labels,
        global_model=rows.model,
        logits=rows.logits,
        train_local=lambda: trainer.local_model(request),
        train_alone=lambda: trainer.model_alone(request),
        ask=request.ask,
        round=request.round,
        beta=beta,
    )


def select(
    strategy: Strategy, pool: Pool, training: Rows, held_out: Rows, room: int
) -> dict[int, Reason]:
    """By row key, why each was chosen."""
    quota = min(pool.ask.quota, room)
    due = (len(training.asked) + len(held_out.asked) + quota) // AUDITED - len(held_out.asked)
    audited = picks(sample(held_out.candidates, max(0, min(due, quota))), "audit")
    chosen = strategy.checked_choice(pool, quota - len(audited)) if quota > len(audited) else {}
    return {
        int(side.data.keys[row]): reason
        for side, own in [(training, chosen), (held_out, audited)]
        for row, reason in own.items()
    }
