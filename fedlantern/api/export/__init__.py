"""A trained model in formats that need no Fedlantern. docs/export.md describes them."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from common.errors import UserError
from common.imports import require_extra
from common.learning.classifier import Classifier
from common.modalities.schema import Schema
from common.study import Study

Format = Literal["onnx", "mlflow"]


def export(model: Classifier, study: Study, schema: Schema, out: Path, format: Format) -> Path:
    """`out` appears whole or not at all, and never replaces anything."""
    match format:
        case "onnx":
            _require_only_columns(schema)
            require_extra("Export to ONNX", "onnx", "onnxscript")
            from fedlantern.api.export.onnx_model import write
        case "mlflow":
            require_extra("Export to MLflow", "mlflow", "mlflow")
            from fedlantern.api.export.mlflow_model import write
        case _:
            raise UserError(f"The format is 'onnx' or 'mlflow', not '{format}'.")
    if out.exists():
        raise UserError(f"{out} exists. Delete it, or choose another --out.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
            write(model, study, schema, unfinished := Path(scratch, "model").absolute())
            return unfinished.rename(out)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}.") from None


def _require_only_columns(schema: Schema) -> None:
    if not schema.has_only_columns:
        texts = ", ".join(f"'{name}'" for name in schema.column_names[len(schema.columns) :])
        what = f"the text in {texts}" if texts else "the reading of images"
        raise UserError(f"ONNX cannot hold {what}, which this model takes. Use --format mlflow.")
