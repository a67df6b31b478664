"""What MLflow imports to open an exported model, from the copy of this code inside it."""

from pathlib import Path

import pandas as pd

from common.formats.model_folder import read_description
from fedlantern.api.label_types import typed_classes
from fedlantern.api.trained import Rows, load


class Predictor:
    def __init__(self, folder: Path) -> None:
        study, _ = read_description(folder)
        self._run = load(folder, study.model)  # Whoever opens an MLflow model trusts its code.

    def predict(self, rows: Rows, params: object = None) -> pd.DataFrame:
        run = self._run
        table = run.prediction_table(rows)
        typed = typed_classes(run.schema).set_axis(run.classes).loc[table["prediction"]]
        result = table[[*(f"p_{name}" for name in run.classes), "warning"]]
        result.insert(0, "prediction", typed.tolist())
        if isinstance(rows, pd.DataFrame):
            return result.set_axis(rows.index.take(table["row"].to_numpy() - 1))
        return result.set_axis(pd.Index(table["file"])) if "file" in table else result


def _load_pyfunc(folder: str) -> Predictor:
    return Predictor(Path(folder))
