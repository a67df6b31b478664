"""A trained model, opened from its run folder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse

from client_app.explain.attribution import explained, in_words
from common.data.dataset import Table
from common.errors import UserError
from common.formats import model_folder
from common.formats.model_file import read_model
from common.formats.run_folder import ALL_SCORES, METRICS, read_named
from common.learning.devices import choose_device
from common.learning.inference import predict_probabilities
from common.modalities import load_for_prediction
from common.modalities.embedding import Embedder, embedder_for
from common.modalities.encoded import Encoded, encode
from common.modalities.image.heat_map import over_picture
from common.modalities.shift import marks_of
from common.record import Array
from fedlantern.api.estimator import FittedClassifier, Probabilities
from fedlantern.api.export import Format, export
from fedlantern.api.heat_map_files import made_folder, write_heat_maps
from fedlantern.api.label_types import sorted_classes, typed_classes

Rows = pd.DataFrame | Array | str | Path


@dataclass(frozen=True)
class _NewRows:
    table: Table
    encoded: Encoded
    names: pd.Index  # of the rows, for a person
    index: pd.Index  # that lines up with the same rows in pandas
    marks: Array
    contributions: sparse.csr_array  # empty, unless they were asked for


def load(run: str | Path, model: str | None = None, **reading: object) -> Run:
    """Open a run folder, or the `model` folder of a site.

    A folder never causes code to be imported. If the study used a model of your own, name its
    function again in `model`. `reading` takes `decimal` and `dates`, for ambiguous files, and
    `encoder`, for a folder with the encoder's weights.
    """
    if others := reading.keys() - {"decimal", "dates", "encoder"}:
        raise UserError(
            f"Only `decimal`, `dates` and `encoder` can be set here, not `{others.pop()}`."
        )
    loaded = Run(Path(run), model)
    loaded.study = loaded.study.changed(reading)
    return loaded


class Run(FittedClassifier):
    def __init__(self, folder: Path, model: str | None) -> None:
        self.folder = folder
        self.study, self.schema = model_folder.read_description(folder)
        if self.study.model and not model:
            raise UserError(
                f"This model is built by the code '{self.study.model}'. If you trust that code, "
                f"allow it with --model {self.study.model} (in Python, the argument `model`)."
            )
        self.study = self.study.changed({"model": model})
        self._model = read_model(folder, self.study, self.schema)

    def __getstate__(self) -> dict[str, object]:
        """A pretrained encoder is not pickled, but opened again."""
        return {name: value for name, value in vars(self).items() if name != "_embed"}

    @cached_property
    def _embed(self) -> Embedder | None:
        return embedder_for(self.study, self.schema, choose_device("auto"))

    @property
    def classes(self) -> list[str]:
        return self.schema.classes

    @property
    def metrics(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / METRICS)

    @property
    def scores(self) -> pd.DataFrame:
        """With 95% intervals: for all rows, and by class, site and subgroup."""
        if not (file := self.folder / ALL_SCORES).exists():
            raise UserError(
                f"{self.folder} has no {ALL_SCORES}. `evaluate` scores a model on a file."
            )
        return read_named(file, ["name", "test_sites"])

    @property
    def prior(self) -> pd.DataFrame:
        return model_folder.read_explanation(self.folder, model_folder.PRIOR)

    @property
    def effects(self) -> pd.DataFrame:
        """For a table: what each value of each column adds to the log-odds."""
        return model_folder.read_explanation(self.folder, model_folder.EFFECTS)

    def predict(self, rows: Rows) -> pd.Series:
        """Each row's likeliest class, or its class by the `threshold`, in the label's own type."""
        read = self._read(rows)
        predicted = self.schema.decision(self._probabilities(read.encoded))
        return typed_classes(self.schema).take(predicted).set_axis(read.index).rename("prediction")

    def predict_proba(self, rows: Rows) -> pd.DataFrame:
        """A column for each class, in the order of `classes_`."""
        read, classes = self._read(rows), sorted_classes(self.schema)
        found = self._probabilities(read.encoded)[:, classes.index]
        return Probabilities(found, read.index, classes.tolist())

    def warnings(self, rows: Rows) -> pd.Series:
        """How each row is unlike the training rows: an empty string if it is not."""
        read = self._read(rows)
        return pd.Series(read.marks, read.index, "str", "warning")

    def explain(self, rows: Rows) -> pd.DataFrame:
        """A column for each feature: how far it moves the row towards the `positive` class, or
        with more than two, towards its predicted one.

        The unit is log-odds against the other classes, from the federation's mean row, a black
        image or a text without words. Words' columns are sparse.
        """
        read = self._read(rows, explain=True)
        found, names = read.contributions, self.schema.features.names
        if not self.schema.vocabulary:
            return pd.DataFrame(found.toarray(), read.index, names)
        frame: pd.DataFrame = pd.DataFrame.sparse.from_spmatrix(found, read.index, names)  # type: ignore[attr-defined]
        return frame.fillna(0)

    def heat_maps(self, rows: Rows) -> pd.Series:
        """A PIL image for each: blue where `explain` is positive, and orange where negative."""
        self._require_images()
        read = self._read(rows, explain=True)
        maps = map(self._painter(read), range(len(read.table)))
        return pd.Series(np.fromiter(maps, object), read.index, name="heat_map")

    def prediction_table(
        self, rows: Rows, *, explain: bool = False, heat_maps: bool | str | Path = False
    ) -> pd.DataFrame:
        """What `fedlantern predict` prints.

        `heat_maps` is a folder to write them into, or True for a new one. It implies `explain`.
        """
        if heat_maps:
            self._require_images()
        read, folder = self._read(rows, explain=explain or bool(heat_maps)), None
        if heat_maps:
            named = None if heat_maps is True else Path(heat_maps)
            folder = made_folder(named, rows, read.table["image"])
        probabilities = self._probabilities(read.encoded)
        result = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in self.classes])
        result.insert(
            0, "prediction", np.array(self.classes, object)[self.schema.decision(probabilities)]
        )
        if explain or folder:
            result["explanation"] = list(in_words(read.contributions, read.table, self.schema))
            positive = self.schema.positive_class
            result["towards"] = result["prediction"] if positive is None else self.classes[positive]
            if folder:
                result["heat_map"] = write_heat_maps(self._painter(read), read.names, folder)
        result.insert(
            0 if read.names.name == "file" else result.shape[1], read.names.name, read.names
        )
        if self.schema.image and "file" in read.table.names and "file" not in result:
            result.insert(0, "file", read.table["file"])
        result["warning"] = read.marks
        if self.study.id and (ids := read.table.column(self.study.id)) is not None:
            result.insert(0, f"id_{ids.name}" if ids.name in result else ids.name, ids)
        return result

    def export(self, out: str | Path, format: Format) -> Path:
        """Write an ONNX file or an MLflow folder that takes raw columns and needs no Fedlantern."""
        return export(self._model, self.study, self.schema, Path(out), format)

    def _read(self, rows: Rows, *, explain: bool = False) -> _NewRows:
        source, schema = Path(rows) if isinstance(rows, str) else rows, self.schema
        table, names = load_for_prediction(source, self.study, schema)
        if explain:
            prior = model_folder.read_prior(self.folder, schema) if self._embed else None
            encoded, found = explained(self._model, table, schema, self._embed, prior)
        else:
            encoded, found = encode(table, schema, self._embed), sparse.csr_array((0, 0))
        index = names if names.name == "file" else pd.RangeIndex(len(table))
        if isinstance(rows, pd.DataFrame):
            index = rows.index.take(names.to_numpy() - 1)
        return _NewRows(table, encoded, names, index, marks_of(table, encoded, schema), found)

    def _require_images(self) -> None:
        if not self.schema.image:
            raise UserError("Heat maps are for images, and this model takes a table.")

    def _painter(self, read: _NewRows) -> Callable[[int], Image.Image]:
        """From a row's place to its heat map."""
        pictures, found = list(read.table["image"]), read.contributions
        return lambda row: over_picture(
            pictures[row], found[row : row + 1].toarray()[0], self.schema
        )

    def _probabilities(self, encoded: Encoded) -> Array:
        return predict_probabilities(self._model, encoded.inputs)
