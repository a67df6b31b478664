"""Before the first round: one schema for all sites, and the first weights."""

import uuid
from collections.abc import Mapping

import numpy as np
from torch.nn.modules.batchnorm import _BatchNorm

from common.aggregators import aggregator_named
from common.errors import UserError
from common.formats.checkpoint import Checkpoint
from common.modalities.profile import Profile
from common.models import build_model, recipe_for
from common.protocol.replies import Counted
from common.protocol.requests import Count, Join
from common.protocol.statistics.survey import InputMoments
from common.strategies.protocol import Strategy
from common.study import Study
from common.study.privacy import SECURE_FROM
from common.study.scopes import Scope, require_applicable_settings
from server_app.evaluate.budget import check_evaluation_budgets
from server_app.federation.membership import Federation
from server_app.federation.secure_sum import SecureSum
from server_app.federation.summing import OpenSum, Question, Summation, SummationWrapper, Summed
from server_app.output.run_folder import RunFolder
from server_app.query.allocation import Allocation
from server_app.schema import survey
from server_app.schema.agreement import (
    agree_schema,
    coding_notices,
    description_notices,
    encoder_notices,
    giveaway_notices,
)
from server_app.schema.differences import objections
from server_app.schema.subgroups import subgroups_of
from server_app.warm_start import warm_start


def open_study(
    study: Study,
    strategy: Strategy,
    federation: Federation,
    folder: RunFolder,
    saved: Checkpoint | None,
    wrap_summation: SummationWrapper | None = None,
) -> tuple[Checkpoint, Summation]:
    profiles = federation.open()
    study = settled(saved.study if saved else study, federation)
    federation.run = saved.run if saved else uuid.uuid4().hex
    summation = summation_for(study, federation, folder)
    summation = wrap_summation(summation) if wrap_summation else summation
    if not saved:
        if not federation.simulated:  # `fedlantern run` has checked this, but `flwr run` has not
            require_applicable_settings(study, Scope.SIMULATION)
        for _, why in objections(study, profiles):
            raise UserError(f"{why}.")
    founders = {site: own for site, own in profiles.items() if not saved or site in saved.statuses}
    known = {*founders, *(saved.statuses if saved else ())}

    def objection(site: str, profile: Profile) -> str | None:
        found = () if site in known else objections(study, founders | {site: profile})
        return next((why for other, why in found if other not in known), None)

    federation.objection = objection
    if not saved:
        state = _begin(study, strategy, profiles, federation, summation, folder)
        check_evaluation_budgets(state.statuses, study, folder.notify, starts_training=True)
        return state, summation
    saved.study = study
    federation.attendance.begin(saved.statuses, saved.withdrawn)
    statuses = federation.join(Join(run=saved.run, study=study, agreed=saved.agreed))
    if saved.round < study.rounds:
        check_evaluation_budgets(statuses, study, folder.notify, starts_training=False)
    return saved, summation


def summation_for(study: Study, federation: Federation, folder: RunFolder) -> Summation:
    has_masks = study.has_masks(simulated=federation.simulated)
    return SecureSum(federation, folder.notify) if has_masks else OpenSum(federation)


def settled(study: Study, federation: Federation) -> Study:
    study = study if federation.simulated else study.over_real_sites(federation.size)
    if study.secure_aggregation and federation.size < SECURE_FROM:
        raise UserError("Secure aggregation needs two sites or more.")
    if federation.size < (fewest := aggregator_named(study.aggregation).fewest_sites):
        raise UserError(f"The aggregation '{study.aggregation}' needs {fewest} sites or more.")
    scores_each_round = ["accuracy", "balanced_accuracy"] + ["auroc"] * (not study.dp_sgd)
    is_protected = study.protects_labels(simulated=federation.simulated)
    if study.target and is_protected and study.target_score not in scores_each_round:
        raise UserError(
            f"Protected sites do not estimate {study.target_score} in each round, so it cannot be "
            f"the `target-score`. Use one of {', '.join(scores_each_round)}."
        )
    return study


def _begin(
    study: Study,
    strategy: Strategy,
    profiles: Mapping[str, Profile],
    federation: Federation,
    summation: Summation,
    folder: RunFolder,
) -> Checkpoint:
    def add_up(question: Question, *, joined: bool = False) -> Summed[Counted]:
        request = Count(run=federation.run, study=None if joined else study)
        question = question._replace(step=f"{federation.run} {question.step}")
        return summation.exchange(question, lambda site: request, Counted, lambda site, own: None)

    draft, anchor = (
        warm_start(study, profiles, folder.notify)
        if study.start_from
        else (agree_schema(study, profiles), None)
    )
    for name, why in draft.left_out.items():
        folder.notify(f"Left out the column '{name}': {why}.")
    # A simulation has named these as it read its files.
    giveaways = [] if federation.simulated else giveaway_notices(profiles)
    of_settings = encoder_notices(study, draft) + description_notices(study, draft)
    for notice in of_settings + coding_notices(profiles, draft) + giveaways:
        folder.notify(notice)
    sizes = {site: own.rows for site, own in profiles.items()}
    schema = draft if anchor else survey.surveyed(draft, study, sizes, add_up)
    schema = schema.model_copy(update={"subgroups": subgroups_of(study, profiles, add_up)})
    model = build_model(study, schema)
    if study.dp_sgd and any(isinstance(part, _BatchNorm) for part in model.modules()):
        raise UserError("'dp-sgd' cannot train a model with BatchNorm, which mixes rows.")
    weights = anchor.weights if anchor else model.weights()
    state = Checkpoint(
        run=federation.run,
        study=study,
        agreed=schema,
        weights=weights,
        statuses=federation.join(Join(run=federation.run, study=study, agreed=schema)),
        velocity=np.zeros_like(weights.parameters),
        anchor=anchor,
        # A model that a study starts from may have learned the labels, and has its blend.
        reserve=0 if anchor else recipe_for(study, schema).reserve,
        trained=bool(anchor),
        classes_found=list(range(len(schema.classes))) if anchor else [],
    )
    federation.attendance.begin(state.statuses, state.withdrawn)
    allocation = Allocation(state, strategy)
    if wanted := [*survey.other_inputs(schema), *allocation.missing_classes()]:
        _, totals, sites = summed = add_up(Question("inputs", wanted), joined=True)
        survey.require_totals(totals)
        if InputMoments in totals:
            rows = sum(federation.members[site].rows for site in sites & federation.members.keys())
            state.agreed = survey.with_other_inputs(schema, totals[InputMoments], rows)
        allocation.take(summed)
    return state
