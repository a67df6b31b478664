"""The command line. Each command imports what it needs as it runs, so that `--help` is instant."""

import os
import sys

import typer
import typer.core

from common.errors import RunFailedError, UserError
from common.progress import show_progress
from fedlantern.cli import audit, export, federations, flower, labels, studies

vars(typer.core)["HAS_RICH"] = False  # or plain help has Rich's escapes, as in \[required]
app = typer.Typer(
    help="Train one model across sites that cannot pool their data, on few labels, and explain it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(studies.commands)
app.add_typer(audit.commands)
app.add_typer(export.commands)
app.add_typer(federations.commands)
app.add_typer(labels.commands, name="labels")
app.add_typer(flower.commands, name="flwr")


def main() -> None:
    # Threads that spin while they wait are many times slower on a machine that does other work.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    show_progress()
    try:
        app(prog_name="fedlantern")
    except (UserError, RunFailedError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
