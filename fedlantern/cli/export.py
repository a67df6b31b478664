"""The command that takes a model out of Fedlantern."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from common.imports import heavy_imports
from fedlantern.cli import options

commands = Typer()


class Format(StrEnum):
    onnx = "onnx"
    mlflow = "mlflow"


@commands.command()
def export(
    run: options.RunFolder,
    format: Annotated[Format, Option(help="ONNX is for tables. MLflow takes any model.")],
    out: Annotated[Path, Option(metavar="PATH", help="The ONNX file or MLflow folder to write.")],
    model: options.OwnModel = None,
    assignments: options.ReadingAssignments = None,
) -> None:
    """Write the model in a format that takes raw columns and needs no Fedlantern."""

    with heavy_imports():
        from fedlantern.api.trained import load

    reading = options.assigned(assignments)
    print(load(run, model, **reading).export(out, format.value))
