"""Deletion and insertion AUC: whether the features ranked first count (Petsiuk et al. 2018)."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from common.learning.classifier import Classifier
from common.learning.tensors import chunks, csr_rows, take
from common.modalities.encoded import Encoded
from common.modalities.schema import Schema

STEPS = 20


class Perturbation:
    """Some rows, from which features can be taken away.

    What is gone is a black pixel, an absent word, or a column at the federation's mean.
    """

    def __init__(self, model: Classifier, encoded: Encoded, rows: Tensor, schema: Schema) -> None:
        self._model, self._schema, self._whole = model, schema, take(encoded.inputs, rows)
        readable = encoded.readable(rows, schema)
        start = schema.blank(readable.shape[1])
        # Of a vocabulary, only the words in these rows are kept.
        self._inputs = torch.arange(len(start), device=rows.device)
        if readable.is_sparse_csr:
            columns = self._inputs[: schema.column_inputs]
            self._inputs = torch.cat([columns, readable.col_indices()]).unique()
        self._values = readable.to_dense()[:, self._inputs]
        self._blank = torch.from_numpy(start).to(rows.device)[self._inputs]
        of_input = torch.from_numpy(schema.features.of_input).to(rows.device)[self._inputs]
        self.features, self._feature_of = of_input.unique(return_inverse=True)
        is_word = (self.features >= len(schema.columns)) & readable.is_sparse_csr
        self._absent = is_word & (self._by_feature(self._values.abs()) == 0)
        self.predicted = model.predict(self._whole)

    def contributions(self, weights: Tensor) -> Tensor:
        """[rows, `features`] under a linear explanation [classes, inputs]."""
        own = (weights - weights.mean(0))[:, self._inputs][self.predicted]
        return self._by_feature(own * (self._values - self._blank))

    def areas(self, contributions: Tensor | None) -> tuple[float, float]:
        """Deletion and insertion AUC. `None` ranks the features at random."""
        if contributions is None:
            contributions = torch.rand(self._absent.shape).to(self._absent.device)
        ranked = contributions.masked_fill(self._absent, -torch.inf)
        places = ranked.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        shares = torch.linspace(0, 1, STEPS + 1, device=places.device)[:, None, None]
        leading = places < (shares * (~self._absent).sum(1, keepdim=True)).round()
        deletion, insertion = (
            min(float(torch.trapezoid(self._confidence(kept), dx=1 / STEPS)), 1)
            for kept in (~leading, leading)
        )
        return deletion, insertion

    def _by_feature(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(len(values), len(self.features))
        return sums.index_add(1, self._feature_of, values)

    @torch.no_grad()
    def _confidence(self, kept: Tensor) -> Tensor:
        """For each step of `kept` [steps, rows, features], the mean chance of the first class."""
        steps, rows = kept.shape[:2]
        kept, chances = kept.flatten(0, 1), []
        for cases in chunks(self._whole, torch.arange(len(kept), device=kept.device)):
            logits = self._model(self._with_only(kept[cases], cases % rows))
            chances.append(logits.softmax(1).gather(1, self.predicted[cases % rows, None]))
        return torch.cat(chances).view(steps, rows).mean(1)

    def _with_only(self, kept: Tensor, rows: Tensor) -> Tensor:
        if grid := self._schema.features.grid:
            patches = kept.unflatten(1, (1, grid, -1)).float()
            return self._whole[rows] * interpolate(patches, self._whole.shape[-1])
        values = torch.where(kept[:, self._feature_of], self._values[rows], self._blank)
        if not self._whole.is_sparse_csr:
            return values
        sparse = values.to_sparse_csr()
        columns = self._inputs[sparse.col_indices()]
        return csr_rows(sparse.crow_indices(), columns, sparse.values(), self._whole.shape[1])
