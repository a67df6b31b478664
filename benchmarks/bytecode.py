"""Timing the package as it is installed."""

import compileall
from pathlib import Path

from fedlantern.engines.flower.bundle import PACKAGES


def compile_source() -> None:
    """Under PYTHONDONTWRITEBYTECODE, each command would compile the checkout again."""
    for package in (*PACKAGES, "fedlantern"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
