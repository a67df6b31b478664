"""A site's local model."""

import numpy as np

from client_app.data.rows import Rows
from client_app.privacy.ledger import Ledger
from client_app.training import scaffold
from client_app.training.determinism import seeded
from client_app.training.dp_sgd import train_privately
from client_app.training.preconditioning import estimate_squares
from client_app.training.pseudo_labels import with_pseudo_labels
from client_app.training.reserve import without_reserve
from client_app.training.sgd import train
from common.errors import SiteError
from common.learning.classifier import Blended, Classifier
from common.learning.ensemble import Ensemble
from common.learning.probe import Probed, fit_probe
from common.learning.weights import Weights
from common.models import build_model, recipe_for
from common.protocol.requests import Train
from common.protocol.statistics.protocol import Trained
from common.record import Array

STEPS_ALONE, EXCHANGES_ALONE = 40, 20


class LocalTrainer:
    """Each method starts from the request's weights, so a repeated request has the same answer."""

    def __init__(self, rows: Rows, ledger: Ledger) -> None:
        self._rows, self._ledger, self._study = rows, ledger, ledger.study
        self.recipe, self.model = recipe_for(self._study, rows.schema), self._untrained()
        self._squares: Array | None = None
        self._learned = np.empty(0, np.int64)

    def local_model(self, request: Train) -> Classifier:
        """The global model, trained on the site's labels."""
        return self._trained(request, scaffold.control_variate(self._ledger.store, request))

    def model_alone(self, request: Train) -> Classifier:
        """A model that has seen no other site's labels."""
        model, rows = self._untrained(), self._rows
        if request.plan and len(rows.labelled):
            steps = max(STEPS_ALONE, request.plan.steps)
            plan = request.plan.model_copy(update={"steps": steps, "batch_share": 1})
            train(model, rows.inputs, rows.labelled, rows.labels, self.recipe, plan)
        return model

    def study_alone(self) -> Classifier:
        """What the study's recipe makes of the site's labels, with no other site."""
        model, rows, recipe, study = self._untrained(), self._rows, self.recipe, self._study
        labels, classes = len(rows.labelled), len(rows.schema.classes)
        if isinstance(model, Blended) and isinstance(rows.model, Blended):
            model.head.get_buffer("shares").copy_(rows.model.head.get_buffer("shares"))
        if isinstance(model, Probed) and rows.schema.encoder:
            vectors = rows.vectors(rows.labelled.cpu().numpy())
            of_class = np.eye(classes)[rows.labels.cpu().numpy()]
            names = rows.schema.encoder.names(classes)
            probe = fit_probe(vectors.T @ vectors, of_class.T @ vectors, of_class.sum(0), names)
            for buffer, values in zip([model.head.weight, model.head.bias], probe, strict=True):
                buffer.copy_(rows.tensor(values))
        rounds = min(study.rounds * study.exchanges, EXCHANGES_ALONE)
        short, velocity, squares = study.changed({"rounds": rounds}), 0 * model.flat, None
        with seeded(rows, study.seed, "alone", 0):
            for number in range(1, rounds + 1):
                plan, start = recipe.plan(short, number, labels, 1, classes), model.flat.clone()
                if isinstance(model, Ensemble):
                    new = estimate_squares(model, rows.inputs, min(labels, recipe.batch_size))
                    squares = new if squares is None else squares.lerp(new, 0.2)
                train(model, rows.inputs, rows.labelled, rows.labels, recipe, plan, None, squares)
                velocity = recipe.server_momentum * velocity + model.flat - start
                model.flat.copy_(start + velocity)
        return model

    def update(self, request: Train) -> Weights | None:
        """The weights to send. `None` without a plan, or once the privacy budget is spent."""
        rows, store = self._rows, self._ledger.store
        if not request.plan:
            return None
        if self._study.dp_sgd:
            return train_privately(self.model, rows, request, request.plan, self._ledger)
        variate = scaffold.control_variate(store, request)
        with seeded(rows, self._study.seed, "train", request.step):
            weights = self._trained(request, variate).weights()
        if not np.isfinite(weights.joined).all():
            raise SiteError("diverged", "Training gave weights that are not finite.")
        if self.recipe.drift_correction:
            scaffold.remember(store, request, variate, weights.parameters, len(rows.labelled))
        return weights

    def last_training(self, request: Train, weights: Weights, labels: int) -> Trained:
        """What sums may know of the `update` that gave these weights."""
        return Trained(labels, request.weights, weights, self._squares, self._learned)

    def _trained(self, request: Train, variate: Array) -> Classifier:
        model, rows = self.model, self._rows
        model.load(request.weights)
        if request.plan and len(rows.labelled):
            correction = rows.tensor(variate) / len(rows.labelled)
            self._learned = without_reserve(
                rows, request.plan.reserve, self.recipe.reserve, self._study.min_count
            )
            real = rows.tensor(self._learned), rows.tensor(rows.targets[self._learned])
            chosen, labels = with_pseudo_labels(rows, *real, request.plan.pseudo_labels)
            squares = None if request.squares is None else rows.tensor(request.squares)
            if isinstance(model, Ensemble):
                batch_size = min(len(rows.labelled), self.recipe.batch_size)
                with seeded(rows, self._study.seed, "squares", request.step):
                    site_squares = estimate_squares(model, rows.inputs, batch_size)
                self._squares = site_squares.cpu().numpy()
                squares = site_squares if squares is None else squares
            train(
                model, rows.inputs, chosen, labels, self.recipe, request.plan, correction, squares
            )
        return model

    def _untrained(self) -> Classifier:
        return build_model(self._study, self._rows.schema, self._rows.device)
