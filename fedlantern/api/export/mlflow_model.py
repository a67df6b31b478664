"""An MLflow model that carries the code which reads and predicts, and any encoder's weights."""

import importlib
import shutil
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec
from mlflow.types import Schema as Columns
from mlflow.types.schema import AnyType
from packaging.version import Version

from common.formats.model_file import write_model
from common.formats.model_folder import write_description
from common.learning.classifier import Classifier
from common.modalities import modality_of
from common.modalities.pretrained import encoder_folder
from common.modalities.schema import Schema
from common.study import Study
from common.study.data import DataSettings

LOADER = "fedlantern.api.export.mlflow_loader"
PACKAGES = ["common", "client_app", "server_app", "fedlantern"]
LIBRARIES = ["mlflow-skinny", "numpy", "pandas", "pillow", "pyarrow", "pydantic", "regex"]
LIBRARIES += ["safetensors", "scipy", "tomli-w", "torch", "tqdm"]
SETTINGS = {*DataSettings.model_fields, "hidden", "network", "model"} - {"recode"}  # for `predict`


def write(model: Classifier, study: Study, schema: Schema, out: Path) -> None:
    """What it needs on the way is put beside `out`."""
    data, settings = out.with_name("run"), study.model_dump(include=SETTINGS)
    libraries = LIBRARIES + ["pydicom"] * bool(schema.image)
    if schema.encoder and (default := modality_of(schema).encoder):
        source = encoder_folder(study.encoder or default.name)
        shutil.copytree(source, data / "encoder", ignore=shutil.ignore_patterns(".*"))
        settings["encoder"] = "encoder"
        libraries += ["transformers"]
    write_description(data, Study().changed(settings), schema)
    write_model(data, model)
    own_code = [study.model.partition(":")[0].partition(".")[0]] if study.model else []
    warnings.filterwarnings("ignore", ".*An input example was not provided")  # It would be a row.
    mlflow.pyfunc.save_model(
        out,
        loader_module=LOADER,
        data_path=str(data),
        code_paths=list(map(_source_of, dict.fromkeys([*PACKAGES, *own_code]))),
        pip_requirements=[f"{name}=={Version(version(name)).public}" for name in libraries],
        signature=_signature(schema),
    )


def _source_of(name: str) -> str:
    module = importlib.import_module(name)
    return str(next(iter(getattr(module, "__path__", [module.__file__]))))


def _signature(schema: Schema) -> ModelSignature:
    """Cells are of any type, or MLflow would refuse whole numbers, and dates as text."""
    inputs = [ColSpec(AnyType(), name) for name in schema.column_names]
    outputs = [
        ColSpec(AnyType(), "prediction"),
        *(ColSpec("float", f"p_{name}") for name in schema.classes),
        ColSpec("string", "warning"),
    ]
    return ModelSignature(None if schema.image else Columns(inputs), Columns(outputs))
