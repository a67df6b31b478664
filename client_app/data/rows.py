"""A site's rows in a run: their inputs, their labels so far, and the global model's outputs."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from client_app.data.classes import class_numbers
from common.data.dataset import Dataset
from common.data.labels import UNLABELLED
from common.data.people import enough
from common.data.row_keys import mix
from common.errors import SiteError
from common.learning.classifier import Blended, Classifier
from common.learning.inference import LogitCache, margins
from common.learning.probe import Probed
from common.learning.surrogates import Examples, Surrogate
from common.learning.tensors import chunks, split_off, take
from common.modalities.encoded import Encoded, partly_hidden
from common.modalities.schema import Decision, Schema
from common.modalities.table.levels import Levels, levels_of
from common.protocol.statistics.protocol import Scored
from common.record import Array
from common.rules.cells import Cells

GREYS = 16  # to which a patch is rounded before it is summed
ROWS_POOLED, ROWS_HIDDEN = 2_048, 384  # in the sums for the federation's surrogate


class Rows:
    """One side of the hold-out. Its sets of rows, such as `asked` and `labelled`, are places."""

    model: Classifier  # the global one
    logits: LogitCache  # of that model
    decision = Decision()
    is_halved = False  # whether half of the people are set aside, to choose a threshold on

    def __init__(
        self, data: Dataset, schema: Schema, encoded: Encoded, device: torch.device, rare: list[str]
    ) -> None:
        self.data, self.schema, self.device = data, schema, device
        self.given = class_numbers(data.labels, schema, rare)
        self.encoded = encoded.on(device)
        self.inputs = self.encoded.inputs
        self.everything = torch.arange(len(data), device=device)
        nothing = np.empty(0, np.int64)
        self.update(nothing, nothing, nothing, nothing)

    def receive(self, model: Classifier) -> None:
        self.model, self.logits = model, LogitCache(model, self.inputs, len(self.schema.classes))
        self._pooled: Examples | None = None

    def update(self, asked: Array, chosen: Array, answered: Array, answers: Array) -> None:
        """Take in the store's row keys. A label in the site's own file outranks a stored one.

        `chosen` are those of `asked` that this run asked about.
        """
        targets, closed = self.given.copy(), self.given != UNLABELLED
        at = self.data.positions(answered)
        new = at >= 0
        new[new] = ~closed[at[new]]
        targets[at[new]], closed[at[new]] = answers[new], True
        self.asked, self.chosen = (
            np.sort(at[at >= 0]) for at in map(self.data.positions, (asked, chosen))
        )
        self.open = self.asked[~closed[self.asked]]
        closed[self.open] = True
        self.answered = int((answers[new] != UNLABELLED).sum())
        self.targets = targets
        self.candidates = self.tensor(np.flatnonzero(~closed))
        self.labelled = self.tensor(np.flatnonzero(targets != UNLABELLED))
        self.labels = self.tensor(targets[targets != UNLABELLED])

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.data, self.schema)

    @cached_property
    def levels(self) -> Levels:
        return levels_of(self.schema)

    def dense(self, rows: Tensor) -> Array:
        return take(self.inputs, rows).cpu().numpy()

    def classes_seen(self, rows: Tensor, min_count: int) -> Array:
        """[classes]: whether enough of these rows are predicted so, or enough are labelled so."""
        predicted = self.logits[rows].argmax(1)
        return np.array(
            [
                self.are_enough(rows[predicted == each], min_count)
                or self.are_enough(self.labelled[self.labels == each], min_count)
                for each in range(len(self.schema.classes))
            ]
        )

    def are_enough(self, rows: Tensor, min_count: int) -> bool:
        """Whether a figure about these rows may leave the site."""
        return enough(self.data.people[rows.cpu().numpy()], min_count)

    def predictions(self) -> Array:
        return np.asarray(self.logits[self.everything].cpu().numpy().argmax(1))

    def scored(self, *, tuning: bool = False) -> Scored:
        rows = self.labelled.cpu().numpy()
        # By person, and so that a row stays on its side as the file grows.
        for_tuning = self.is_halved & (mix(~self.data.people[rows].view(np.uint64)) % 2 == 0)
        rows = rows[for_tuning == tuning]
        chances = self.logits[self.tensor(rows)].cpu().double().nan_to_num().softmax(1).numpy()
        known = self.targets[rows], self.data.people[rows]
        return Scored(rows, chances, *known, self.decision(chances))

    def pool_margins(self) -> Array:
        return margins(self.logits[self.candidates]).nan_to_num().cpu().numpy()

    def examples(self, rows: Tensor) -> Examples:
        return Examples(self.encoded.readable(rows, self.schema), self.logits[rows])

    def surrogate_gradient(self, at: Array) -> Array:
        if self._pooled is None:
            draws = torch.Generator().manual_seed(0)  # each sum of a fit must be over the same rows
            rows = torch.randperm(len(self.data), generator=draws)[:ROWS_POOLED].to(self.device)
            self._pooled = self.examples(rows)
            if self.inputs.dim() == 4:  # so that it learns what removal does
                some = rows[: min(ROWS_HIDDEN, len(rows) // 3 + 1)]
                hidden = partly_hidden(self.model, take(self.inputs, some), self.schema, draws)
                self._pooled = self._pooled.joined(hidden)
        loss, gradient = self._pooled.loss_and_gradient(Surrogate.unpacked(self.tensor(at)))
        packed = torch.column_stack(gradient).cpu().numpy()
        return np.append(packed, [float(loss), len(self._pooled.rows)])

    def blend_losses(self, rows: Array, blends: Array) -> Array:
        assert isinstance(self.model, Blended)
        shares, labels = self.tensor(blends).float(), self.tensor(self.targets)
        parts = chunks(self.inputs, self.tensor(rows))
        losses = [self.model.losses(take(self.inputs, own), labels[own], shares) for own in parts]
        return torch.cat(losses, 1).double().cpu().numpy()

    def vectors(self, rows: Array) -> Array:
        if not self.schema.encoder:
            raise SiteError("not-joined", "Was asked for a sum that needs an encoder.")
        batch = take(self.inputs, self.tensor(rows))
        return split_off(batch, self.schema.encoder.width)[1].cpu().numpy()

    def probe_logits(self, rows: Array) -> Array:
        if not isinstance(self.model, Probed):
            raise SiteError("not-joined", "Was asked for a sum that needs a probe.")
        head = self.model.head
        logits = self.vectors(rows) @ head.weight.cpu().numpy().T + head.bias.cpu().numpy()
        return np.asarray(logits)

    def input_moments(self) -> Array:
        features = self.schema.features
        totals = torch.zeros(2, len(features.of_input), dtype=torch.float64, device=self.device)
        for chunk in chunks(self.inputs, self.everything):
            batch = self.encoded.readable(chunk, self.schema)
            if batch.is_sparse_csr:
                values = batch.values().double()
                totals.index_add_(1, batch.col_indices(), torch.stack([values, values.square()]))
            else:
                batch = (batch * (GREYS - 1)).round() / (GREYS - 1) if features.grid else batch
                totals += torch.stack([batch.sum(0), batch.square().sum(0)])
        return totals.cpu().numpy()

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)
