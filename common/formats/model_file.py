"""A model's weights in its folder. Apart from the folder's other files, since it needs PyTorch."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError

from common.errors import UserError
from common.files import write_atomically
from common.formats.model_folder import MODEL
from common.learning.classifier import Classifier
from common.modalities.schema import Schema
from common.models import build_model
from common.study.training import TrainingSettings


def write_model(folder: Path, model: Classifier) -> None:
    state = {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}
    write_atomically(folder / MODEL, safetensors.torch.save(state, metadata={"format": "pt"}))


def read_model(folder: Path, study: TrainingSettings, schema: Schema) -> Classifier:
    model = build_model(study, schema)
    try:
        model.load_state_dict(safetensors.torch.load_file(folder / MODEL))
    except FileNotFoundError:
        raise UserError(f"{folder} holds no model yet.") from None
    except SafetensorError, RuntimeError:
        raise UserError(f"{folder / MODEL} is damaged, or belongs to another model.") from None
    return model
