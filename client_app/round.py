"""A site's half of a round.

"Line" is of Fed-MADS's Algorithm 1, and "step" is of xFedAlign. A round has several exchanges: the
first has an `ask` and a `review`, and the others only train.
"""

from pathlib import Path

import torch

from client_app.evaluate.held_out_file import write_held_out
from client_app.evaluate.site_metrics import keep_last_prior, keep_review
from client_app.explain.findings import findings_of
from client_app.participant import Participant
from client_app.privacy.gate import Gate
from client_app.query.selection import pool_of, select
from client_app.training.determinism import seeded, threads_for
from common.formats.model_folder import HELD_OUT
from common.formats.notes import ENDED
from common.protocol.replies import Counted, Reply, Update
from common.protocol.requests import Count, Deliver, Poll, Train


@torch.enable_grad()  # a caller may have turned gradients off
def answer(
    request: Train | Count | Poll | Deliver, site: Participant, gate: Gate, folder: Path, name: str
) -> Reply:
    with threads_for(site.training.data, site.study):
        match request:
            case Train():
                return answer_exchange(request, site, gate)
            case Count():
                if request.weights:
                    site.receive(request.weights, request.decision)
                return Counted(**vars(site.add_to_sum(request, gate)))
            case Poll():
                site.queries.consult_oracle()
            case Deliver():
                site.keep_model(request, folder)
                if gate.simulated:
                    own = "" if site.site_data.dealt else name
                    write_held_out(folder / HELD_OUT, site.held_out, own)
                keep_last_prior(gate.store, request)
                gate.store.note(request.run, ENDED, b"")
        return site.queries.status()


def answer_exchange(request: Train, site: Participant, gate: Gate) -> Update:
    study, training, held_out, queries = site.study, site.training, site.held_out, site.queries

    # Line 3, step 1: receive the global model, and the prior.
    site.receive(request.weights, request.decision)
    queries.consult_oracle()

    if request.ask and not queries.were_asked_in(request.round):
        # Lines 4-10: train a local model, score the pool by both models, and select the top rows.
        pool = pool_of(training, site.trainer, request, study.beta)
        with seeded(training, study.seed, "ask", request.round):
            chosen = select(site.strategy, pool, training, held_out, queries.status().room)
        # Line 11: query their labels. People answer later, in their own time.
        queries.ask(request.round, chosen)
        queries.consult_oracle()

    findings = None
    if request.review:
        # Steps 3, 4 and 6: fit a surrogate that is aligned with the prior, and compress it.
        findings = findings_of(training, held_out, request.review, request.round, site.ledger)
        keep_review(gate.store, request, findings, held_out.scored())

    # Line 12, step 2: retrain on the labels as they are now.
    status = queries.status()
    weights = site.trainer.update(request) if status.trainable else None

    # Line 13: send the weights, as the site's part of a sum.
    trained_on = status.trainable if weights else 0
    trained = site.trainer.last_training(request, weights, trained_on) if weights else None
    part = site.add_to_sum(request, gate, trained)
    unexplained = findings and study.explain and not findings.explanation
    withheld = bool(unexplained or (request.plan and status.trainable and not weights))
    fields = vars(part) | {"budget_spent": part.budget_spent or withheld}
    return Update(
        **fields, status=status, trained_on=trained_on, weights=weights, findings=findings
    )
