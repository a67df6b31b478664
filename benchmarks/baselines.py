"""The explainers that xFedAlign is compared with. Each gives one line of figures."""

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import nn

from benchmarks.recording import Recording, mean
from client_app.explain.attribution import contributions
from client_app.explain.explainer import ROWS_TRIED, Explainer
from client_app.explain.faithfulness import Perturbation
from client_app.explain.surrogate import FeatureSpace
from common.learning.inference import logits_of
from common.learning.layers import SparseLinear
from common.learning.tensors import sample
from common.models import top_k
from common.protocol import wire
from common.protocol.artifact import compress, expand
from server_app.explain import prior
from server_app.explain.reviews import reviews

ROWS_ATTRIBUTED, STEPS = 256, 16


class Bench:
    """The final task model, and the same held-out rows at each site for every explainer."""

    def __init__(self, run: Recording) -> None:
        self.run, self.schema = run, run.state.agreed
        torch.manual_seed(0)
        self.tried = [sample(each.held_out.everything, ROWS_TRIED) for each in run.participants]
        self.trials = [
            Perturbation(participant.model, participant.held_out.encoded, rows, self.schema)
            for participant, rows in zip(run.participants, self.tried, strict=True)
        ]
        self.own_gradients = [self._by_class(participant) for participant in run.participants]

    def random(self) -> dict:
        return self._areas([None] * len(self.trials))

    def rows_as_predict_explains_them(self) -> dict:
        found = [
            contributions(participant.model, participant.held_out.encoded, rows, self.schema, None)
            for participant, rows in zip(self.run.participants, self.tried, strict=True)
        ]
        return self._ranked_by([torch.from_numpy(each.toarray()) for each in found])

    def local_xai(self) -> dict:
        """Each site's own integrated gradients. Nothing is sent, so drift is from their mean."""
        own = [prior.shares(sizes) for sizes, _ in self.own_gradients]
        by_row = [
            self._captum(participant, participant.held_out, rows)[0]
            for participant, rows in zip(self.run.participants, self.tried, strict=True)
        ]
        return self._drift(own, self._mean_of(own)) | self._ranked_by(by_row)

    def fedattr_agg(self) -> dict:
        """Those, as top-k artifacts that the server averages once. That map then ranks all rows."""
        k = top_k(self.run.state.study, self.schema)
        own = [prior.shares(sizes) * signs for sizes, signs in self.own_gradients]
        artifacts = [compress(each, k) for each in own]
        shared = self._mean_of([expand(each, own[0].shape) for each in artifacts])
        by_row = [
            torch.from_numpy(shared)[trial.predicted] * self._present(participant, rows)
            for participant, rows, trial in zip(
                self.run.participants, self.tried, self.trials, strict=True
            )
        ]
        size = {"bytes": max(len(wire.encode(each)) for each in artifacts)}
        return self._drift(own, shared) | self._ranked_by(by_row) | size

    def fed_xai(self, linear: Recording) -> dict:
        """A sparse linear task model, whose weights after local training are the explanation."""
        space = FeatureSpace(self.schema.features, torch.tensor(self.schema.spreads))
        model, agreements = linear.participants[0].trainer.model, []

        def matrix(weights):
            model.load(weights)
            layer = model.encoder[-1]
            return (
                (layer.weight.T if isinstance(layer, SparseLinear) else layer.weight)
                .detach()
                .clone()
            )

        review = reviews(self.run.state, {}, thorough=False)[""]
        own = [
            (
                space.signed(matrix(weights))
                * Explainer(
                    participant.training,
                    participant.held_out,
                    review,
                    1,
                    participant.study.min_count,
                ).reported
            ).numpy()
            for participant, weights in zip(
                self.run.participants, linear.local_weights, strict=True
            )
        ]
        shared = matrix(linear.state.weights)
        for participant in self.run.participants:
            rows = participant.held_out.inputs, participant.held_out.everything
            same = logits_of(model, *rows).argmax(1) == logits_of(participant.model, *rows).argmax(
                1
            )
            agreements.append(float(same.float().mean()))
        areas = self._areas([trial.contributions(shared) for trial in self.trials])
        scores = {"agreement": mean(agreements), "accuracy": linear.last_line["accuracy"]}
        return self._drift(own, space.signed(shared).numpy()) | areas | scores

    def _by_class(self, participant):
        """[classes, features]: the mean size of a feature's attribution, and its usual sign."""
        rows = sample(participant.training.everything, ROWS_ATTRIBUTED)
        found, predicted = self._captum(participant, participant.training, rows)
        members = nn.functional.one_hot(predicted, len(self.schema.classes)).T.float()
        members *= members.sum(1, keepdim=True) >= participant.study.min_count
        return (members @ found.abs()).numpy(), np.where(members @ found < 0, -1, 1)

    def _captum(self, participant, side, rows):
        """[rows, features], and the predicted classes."""
        model = participant.model
        first, *rest = model.encoder.children()

        def centred_logits(flat):
            if isinstance(first, SparseLinear):
                logits = nn.Sequential(*rest, model.head)(flat @ first.weight + first.bias)
            else:
                logits = model(flat.view(-1, *self.schema.model_shape))
            return logits - logits.mean(1, keepdim=True)

        predicted = logits_of(model, side.inputs, rows).argmax(1)
        found = IntegratedGradients(centred_logits).attribute(
            side.encoded.readable(rows, self.schema).to_dense(),
            torch.from_numpy(self.schema.blank(len(self.schema.spreads)))[None],
            predicted,
            n_steps=STEPS,
            internal_batch_size=len(rows),
        )
        return self._by_feature(found.detach().float()), predicted

    def _present(self, participant, rows):
        values = participant.held_out.encoded.readable(rows, self.schema).to_dense()
        return (
            self._by_feature(
                (values - torch.from_numpy(self.schema.blank(len(self.schema.spreads)))).abs()
            )
            > 0
        )

    def _by_feature(self, values):
        features = self.schema.features
        sums = torch.zeros(len(values), len(features.names))
        return sums.index_add(1, torch.from_numpy(features.of_input), values)

    def _mean_of(self, own):
        return prior.merge(own, None, self.run.state.study.changed({"prior": "mean"}))

    def _drift(self, own, shared) -> dict:
        measures = {"edi": prior.drift, "top_overlap": prior.overlap}
        return {name: mean(f(each, shared) for each in own) for name, f in measures.items()}

    def _ranked_by(self, by_feature) -> dict:
        pairs = zip(self.trials, by_feature, strict=True)
        return self._areas([found[:, trial.features].float() for trial, found in pairs])

    def _areas(self, rankings) -> dict:
        areas = [trial.areas(each) for trial, each in zip(self.trials, rankings, strict=True)]
        return dict(zip(["deletion_auc", "insertion_auc"], np.mean(areas, axis=0), strict=True))
