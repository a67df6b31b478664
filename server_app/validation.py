"""A run that trains nothing: a finished model is scored on the sites' labelled rows."""

import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from common.errors import RunFailedError
from common.formats import model_folder
from common.formats.checkpoint import Checkpoint
from common.formats.model_file import read_model
from common.protocol.replies import Counted, Status
from common.protocol.requests import Count, Deliver, Join
from common.study import Study
from server_app.evaluate.budget import check_evaluation_budgets
from server_app.evaluate.final import FinalEvaluator
from server_app.evaluate.reviewer import Reviewer
from server_app.federation.exchanges import Exchanges, Piggyback
from server_app.federation.membership import Federation
from server_app.federation.summing import Question, Summed
from server_app.opening import settled, summation_for
from server_app.output.run_folder import RunFolder
from server_app.schema.subgroups import subgroups_of


def validate(origin: Path, study: Study, federation: Federation, folder: RunFolder) -> None:
    schema = model_folder.read_description(origin)[1]
    weights, profiles = read_model(origin, study, schema).weights(), federation.open()
    study, federation.run = settled(study, federation), uuid.uuid4().hex
    summation = summation_for(study, federation, folder)

    def add_up(question: Question) -> Summed[Counted]:
        request = Count(run=federation.run, study=study)
        return summation.exchange(question, lambda site: request, Counted, lambda site, own: None)

    threshold = study.fixed_threshold or schema.threshold
    schema = schema.model_copy(
        update={"subgroups": subgroups_of(study, profiles, add_up), "threshold": threshold}
    )
    state = Checkpoint(
        run=federation.run,
        study=study,
        agreed=schema,
        weights=weights,
        velocity=np.empty(0),
        trained=True,
        statuses=federation.join(Join(run=federation.run, study=study, agreed=schema)),
    )
    check_evaluation_budgets(state.statuses, study, folder.notify, starts_training=False)
    federation.attendance.begin(state.statuses, state.withdrawn)
    folder.begin(state)
    folder.publish(state)
    sites = Exchanges(state, federation, summation, folder)
    is_noisy = study.protects_labels(simulated=federation.simulated)
    reviewer = Reviewer(state, folder, is_noisy=is_noisy)
    reviewer.is_due = True
    review = sites.review(reviewer.requests(sites.rows, thorough=False), Piggyback())
    reviewer.begin(review, {})
    external_sites = _find_external_sites(state.statuses, folder)
    evaluator = FinalEvaluator(state, sites.count, is_noisy=is_noisy)
    outcome = reviewer.record_final(evaluator, external_sites)
    delivery = Deliver(run=state.run, weights=weights, agreed=schema, prior=None)
    federation.gather(lambda site: delivery, Status)
    folder.gather_held_out()
    if isinstance(outcome, str):
        raise RunFailedError(f"The model was not scored: {outcome}.")
    folder.notify("Finished: the model was scored, and nothing was trained.")


def _find_external_sites(statuses: Mapping[str, Status], folder: RunFolder) -> list[str]:
    """Return the sites with labels that have never trained. Others would bias a validation."""
    external_sites = [
        site
        for site, status in statuses.items()
        if status.evaluation and status.evaluation.is_external and status.evaluation.label_count
    ]
    if external_sites and (others := ", ".join(s for s in statuses if s not in external_sites)):
        folder.notify(
            f"The overall metrics cover only the sites that have never trained: "
            f"{', '.join(external_sites)}. Those of {others} are given by site."
        )
    return external_sites
