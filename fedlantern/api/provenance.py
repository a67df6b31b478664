"""Which implementation produced each run of a comparison, so that only like runs are ranked."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path

from common.errors import UserError
from common.files import write_atomically
from common.formats.run_folder import METRICS, SAVED
from common.study import Study

PROVENANCE = "provenance.json"
_PACKAGE_ROOT = Path(__file__).parents[2]
# Everything that splits, trains, queries or scores, including the reference curves.
_SOURCE_PATTERNS = [
    *("common/**/*.py", "client_app/**/*.py", "server_app/**/*.py"),
    *("fedlantern/api/pooling.py", "fedlantern/api/references.py"),
]
_LIBRARIES = ["torch", "numpy", "scikit-learn"]


@cache
def hash_sources(root: Path) -> str:
    """Return the SHA-256 of the training code under `root`, independent of its line endings.

    Unlike a version number, it changes with every commit that could change a result.
    """
    files = (file for pattern in _SOURCE_PATTERNS for file in root.glob(pattern))
    sources = {file.relative_to(root).as_posix(): file.read_text("utf-8") for file in files}
    return hashlib.sha256(json.dumps(sources, sort_keys=True).encode()).hexdigest()


def build_provenance(study: Study) -> dict[str, object]:
    """Return what determines a run's results and is not checked when its checkpoint is resumed."""
    return {
        "format": 1,
        "source hash": hash_sources(_PACKAGE_ROOT)[:16],
        **{f"{name} version": version(name) for name in _LIBRARIES},
        # If it is unset, a resumed run keeps its encoder while a new run takes the default.
        "encoder": study.encoder,
    }


def write_provenance(run_directory: Path, study: Study) -> None:
    """Record that this implementation produces the run in `run_directory`."""
    run_directory.mkdir(parents=True, exist_ok=True)
    write_atomically(run_directory / PROVENANCE, json.dumps(build_provenance(study), indent=1))


def require_same_provenance(output_directory: Path, study: Study) -> None:
    """Check every run under `output_directory`, finished or not, and write nothing.

    Raises:
        UserError: If a run was produced by another version of the code, or with another encoder.
    """
    expected = build_provenance(study)
    results = (f for name in (SAVED, METRICS) for f in output_directory.glob(f"**/seed-*/{name}"))
    for run_directory in sorted({file.parent for file in results}):
        if difference := _describe_difference(run_directory / PROVENANCE, expected):
            raise UserError(
                f"{run_directory} holds results from another version of Fedlantern or another "
                f"model: {difference}. They cannot be ranked against new runs, and are unchanged. "
                "Choose another --out."
            )


def _describe_difference(file: Path, expected: dict[str, object]) -> str | None:
    try:
        recorded = dict(json.loads(file.read_bytes()))
    except FileNotFoundError, TypeError, ValueError:
        return f"it has no valid {PROVENANCE}"
    for key, value in expected.items():
        if recorded.get(key) != value:
            return f"its {key} is {recorded.get(key) or 'unset'}, not {value or 'unset'}"
    return None
