"""The Flower app bundle, built from the installed packages so that no checkout is needed."""

from importlib.metadata import version
from pathlib import Path

import tomli_w
from flwr.cli.build import build_fab_from_files

import common

PACKAGES = ["common", "client_app", "server_app"]

# The same as [tool.flwr.app] in pyproject.toml, which a wheel does not hold.
APP = {
    "publisher": "fedlantern",
    "fab-include": [f"/{package}/**/*.py" for package in PACKAGES],
    "components": {"serverapp": "server_app.app:app", "clientapp": "client_app.app:app"},
    "config": {"study": "", "out": "run", "resume": False, "roster": ""},
}


def build_bundle() -> bytes:
    root = Path(common.__file__).parent.parent
    sources = [path for package in PACKAGES for path in (root / package).rglob("*.py")]
    files: dict[str, bytes | Path] = {path.relative_to(root).as_posix(): path for path in sources}
    project = {"name": "fedlantern", "version": version("fedlantern")}
    manifest = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": APP}}})
    return build_fab_from_files(files | {"pyproject.toml": manifest.encode()})[0]
