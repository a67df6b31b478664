"""A site's parts in one run, put together. Only `site` and `round` see them all."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from client_app.data.hold_out import never_trained_on, with_sides_kept
from client_app.data.rows import Rows
from client_app.data.site_data import SiteData
from client_app.evaluate.site_metrics import compute_site_metrics, update_review
from client_app.evaluate.snapshots import load_snapshot, save_snapshot
from client_app.labels.carry_over import carry_over, related_tasks
from client_app.labels.overruled import report_overruled
from client_app.labels.store import Store
from client_app.labels.tasks import task_of
from client_app.privacy.gate import Gate
from client_app.privacy.label_accountant import LabelAccountant
from client_app.privacy.ledger import Ledger
from client_app.privacy.policy import Policy
from client_app.query.queries import Queries
from client_app.training.local import LocalTrainer
from common.errors import SiteError
from common.formats import model_folder
from common.formats.model_file import write_model
from common.formats.notes import JOIN, read_join
from common.learning.classifier import Classifier
from common.learning.devices import choose_device
from common.learning.inference import logits_of
from common.learning.weights import Weights
from common.modalities.embedding import Embedder
from common.modalities.schema import Decision
from common.models import build_model
from common.protocol.replies import EvaluationStatus, Part, Status
from common.protocol.requests import Adding, Deliver, Join
from common.protocol.statistics.protocol import Scored, Trained
from common.protocol.statistics.snapshot import SnapshotRequest
from common.protocol.statistics.training import Margins
from common.strategies import strategy_for
from common.strategies.protocol import Strategy
from common.study import Study


class Participant(NamedTuple):
    site_data: SiteData
    training: Rows
    held_out: Rows
    model: Classifier  # the global one
    strategy: Strategy
    queries: Queries
    trainer: LocalTrainer
    ledger: Ledger
    accountant: LabelAccountant
    is_external: bool  # it only evaluates a model, and has never trained one

    @classmethod
    def joining(
        cls, join: Join, site_data: SiteData, store: Store, embed: Embedder | None, policy: Policy
    ) -> Participant:
        study, schema = join.study, join.agreed
        if study.dp_sgd:
            _require_no_earlier_queries(store, join)
        carry_over(store, join, site_data.whole)
        report_overruled(store, join, site_data.whole)
        kept, device = with_sides_kept(store, join, site_data), choose_device(study.device)
        trained_in = _studies_trained_in(store) if study.evaluate else []
        kept, is_external = (
            never_trained_on(trained_in, kept),
            bool(study.evaluate) and not trained_in,
        )
        if is_external and site_data.whole:
            kept = replace(
                kept,
                held_out=site_data.whole,
                training=kept.training.take(np.arange(1)),
                cache=None,
            )
        training, held_out = (
            Rows(data, schema, kept.encoded(data, schema, embed), device, kept.rare)
            for data in (kept.training, kept.held_out)
        )
        held_out.is_halved = bool(study.aim) and not is_external
        ledger = Ledger(store, join.run, study, policy.allowance)
        queries = Queries(join, store, site_data, (training, held_out), policy.daily_limit)
        model, trainer = build_model(study, schema, device), LocalTrainer(training, ledger)
        site_keys = np.concatenate([training.data.keys, held_out.data.keys])
        accountant = LabelAccountant(
            store, join.run, study, policy.get_label_budget(study), site_keys
        )
        parts = strategy_for(study), queries, trainer, ledger, accountant
        return cls(site_data, training, held_out, model, *parts, is_external)

    @property
    def study(self) -> Study:
        return self.ledger.study

    def get_join_status(self) -> Status:
        """Return the status with the evaluation budget, so that a lack of it is known early."""
        keys = self.held_out.data.keys[self.held_out.labelled.cpu().numpy()]
        evaluation = EvaluationStatus(
            label_count=len(keys),
            exhausted_count=int((~self.accountant.find_affordable(keys, 1)).sum()),
            is_external=self.is_external,
        )
        return self.queries.status().model_copy(update={"evaluation": evaluation})

    def receive(self, weights: Weights, decision: Decision) -> None:
        """The rows keep their logits if the weights are the last ones again."""
        self.held_out.decision = decision
        known = hasattr(self.training, "model")
        if known and np.array_equal(weights.joined, self.model.weights().joined):
            return
        self.model.load(weights)
        self.training.receive(self.model)
        self.held_out.receive(self.model)

    def keep_model(self, final: Deliver, site_folder: Path) -> None:
        self.receive(final.weights, final.agreed.decision)
        folder = site_folder / ("evaluated-model" if self.study.evaluate else "model")
        model_folder.write_description(folder, self.study, final.agreed)
        write_model(folder, self.model)
        model_folder.write_explanation(folder, final.agreed, final.prior, final.effects)

    def add_to_sum(self, request: Adding, gate: Gate, trained: Trained | None = None) -> Part:
        """The answer to what rides on a request."""
        if request.snapshot:
            self._save_snapshot(request.snapshot, gate)
        class_count = len(self.held_out.schema.classes)
        sources = replace(
            gate.sources(self.training.data),
            sides=(self.training, self.held_out),
            trained=trained,
            load_snapshot=cache(partial(load_snapshot, gate.store, self.ledger.run, class_count)),
        )
        gate, fields = replace(gate, accountant=self.accountant), dict[str, object]()
        if request.shortlist is not None:
            fields["claim"] = Margins().claim(sources, request.shortlist)
        if not self.site_data.dealt:  # a part of a common test file says nothing of this site
            fields["site_vector"] = gate.release_site_vector(request.site_statistics, sources)
        return gate.part(request.sum, sources).model_copy(update=fields)

    def _save_snapshot(self, request: SnapshotRequest, gate: Gate) -> None:
        rows = self.held_out.scored(tuning=request.name == "tuning")
        if request.name == "alone":
            rows = self._predict_alone(rows)
            update_review(gate.store, self.ledger.run, score_alone=compute_site_metrics(rows))
        elif request.name == "final":  # whose threshold may be new
            update_review(gate.store, self.ledger.run, score=compute_site_metrics(rows))
        if request.is_external_only and not self.is_external:
            rows = rows.drop_rows()
        keys = self.held_out.data.keys[rows.rows]
        save_snapshot(request, rows, keys, self.accountant, is_protected=gate.protects_labels)

    def _predict_alone(self, rows: Scored) -> Scored:
        """Return `rows` as predicted by a model that is trained on the site's labels alone."""
        # Under dp-sgd such a model would carry the training rows past their budget.
        can_train = len(self.training.labelled) and not (self.site_data.dealt or self.study.dp_sgd)
        if not (can_train and len(rows.rows)):
            return rows.drop_rows()
        model, indices = self.trainer.study_alone(), self.held_out.tensor(rows.rows)
        logits = logits_of(model, self.held_out.inputs, indices).cpu().double().nan_to_num()
        probabilities = logits.softmax(1).numpy()
        predicted = self.held_out.decision(probabilities)
        return rows._replace(probabilities=probabilities, predicted=predicted)


def _studies_trained_in(store: Store) -> list[Study]:
    """Whose models may have seen the site's training rows."""
    studies = (read_join(note).study for note in store.notes_named(JOIN))
    return [study for study in studies if not study.evaluate]


def _require_no_earlier_queries(store: Store, join: Join) -> None:
    tasks = related_tasks(store, task_of(join.agreed))
    if any(store.asked_in_other_runs(task, join.run) for task in tasks):
        text = (
            "Declined dp-sgd: an earlier study chose which rows got labels here, and no bound "
            "holds on how far one row swayed that."
        )
        raise SiteError("not-allowed", text, "dp-sgd")
