"""A pretrained encoder's files, and which encoder a study uses."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from common.errors import SiteError
from common.modalities import MODALITIES
from common.modalities.protocol import Modality
from common.study import Study
from common.study.training import NO_ENCODER

if TYPE_CHECKING:
    import torch

MAX_CONNECT_TIMEOUT = 86_400  # seconds; httpcore2 2.19 overflows on a configured one of 25 days
FILES = ["*.json", "*.txt", "*.model", "README.md", "model*.safetensors"]  # no code or pickle
BESIDE = ["onnx/*", "openvino/*"]


def encoder_name(study: Study, modality: str) -> str | None:
    """For a new study. Your own model takes words or pixels, as private artifacts do."""
    if not (default := MODALITIES[modality].encoder) or study.encoder == NO_ENCODER:
        return None
    from_scratch = study.model or study.network != "default" or (study.epsilon and study.explain)
    return study.encoder or (None if from_scratch else default.name)


def width_and_hash(name: str, modality: Modality) -> tuple[int, str]:
    """Of an encoder's vectors, and of its weights."""
    own, default = weights_hash(encoder_folder(name)), modality.encoder
    if default and own == default.weights_hash:
        return default.width, own
    import torch

    return modality.encoding.embedder(name, torch.device("cpu"), None).width, own


def is_default(name: str) -> bool:
    """Whether this is a modality's own encoder, or a folder with its weights."""
    defaults = [each.encoder for each in MODALITIES.values() if each.encoder]
    if Path(name).is_dir():
        return weights_hash(Path(name)) in [each.weights_hash for each in defaults]
    return name in [each.name for each in defaults]


def encoder_folder(name: str, into: Path | None = None) -> Path:
    """A folder as it is. A name on Hugging Face is fetched, unless this machine has it."""
    folder = Path(name) if Path(name).is_dir() else _fetched(name, into)
    if not any(folder.glob("*.safetensors")):
        text = f"The encoder '{name}' has no safetensors weights, and pickles are not loaded."
        raise SiteError("no-encoder", text)
    return folder


def _fetched(name: str, into: Path | None) -> Path:
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_CONNECT_TIMEOUT)
    wanted: dict[str, Any] = {"allow_patterns": FILES, "ignore_patterns": BESIDE}
    if not into:
        with suppress(OSError, ValueError):
            folder = Path(snapshot_download(name, local_files_only=True, **wanted))
            if any(folder.glob("*.safetensors")):
                return folder
    try:
        return Path(snapshot_download(name, local_dir=into, **wanted))
    except Exception as error:  # of the network, the hub, or the name: they share no base
        raise SiteError(
            "no-encoder",
            f"Cannot fetch the encoder '{name}' ({type(error).__name__}). Without internet, run "
            f"`fedlantern fetch {name} --out FOLDER` elsewhere, and set `encoder` to that folder. "
            f'Or train from scratch, with encoder = "{NO_ENCODER}".',
        ) from None


def weights_hash(folder: Path) -> str:
    """SHA-256 of its weights files, one after another."""
    files = sorted(folder.glob("*.safetensors"))
    return _hash_of(tuple((file, file.stat().st_mtime_ns) for file in files))


@cache
def _hash_of(files: tuple[tuple[Path, int], ...]) -> str:
    digest = hashlib.sha256()
    for path, _ in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def config_of(folder: Path, name: str) -> dict[str, Any]:
    """One of its JSON files, or nothing."""
    return json.loads((folder / name).read_bytes()) if (folder / name).exists() else {}


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Whatever the checkpoint's. bfloat16 triples the speed of a processor that has it."""
    import torch

    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = any(map(torch.cpu.get_capabilities().get, ["avx512_bf16", "amx_bf16"]))
    return torch.bfloat16 if is_native else torch.float32


@cache  # so that a simulation's sites share one copy
def load_model(folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
    options = {"use_safetensors": True, "dtype": dtype}
    return _loaded("AutoModel", folder, **options).to(device).eval().requires_grad_(False)


@cache
def load_tokenizer(folder: Path) -> Any:
    return _loaded("AutoTokenizer", folder)


def _loaded(part: str, folder: Path, **options: object) -> Any:
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # of a classifier's head, which is not needed
    try:
        return getattr(transformers, part).from_pretrained(
            folder, trust_remote_code=False, **options
        )
    except (OSError, ValueError) as error:
        raise SiteError("no-encoder", f"Cannot load the encoder in {folder}: {error}") from None
