"""The `privacy-audit` command."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from common.errors import UserError
from common.imports import heavy_imports
from fedlantern.cli import options
from fedlantern.cli.studies import Engine

commands = Typer()


@commands.command("privacy-audit")
def audit_privacy(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write privacy-audit.csv.")],
    data: options.Data = None,
    label: options.Label = None,
    id: options.Id = None,
    group: options.Group = None,
    ignore: options.Ignore = None,
    text: options.Text = None,
    test: options.Test = None,
    sites: options.Sites = None,
    split: options.Split = None,
    initial: options.Initial = None,
    budget: options.Budget = None,
    rounds: options.Rounds = None,
    seed: options.Seed = None,
    strategy: options.Strategy = None,
    engine: Annotated[Engine, Option(help="Only local can be recorded.")] = Engine.local,
    study_file: options.StudyFile = None,
    assignments: options.Assignments = None,
) -> None:
    """Simulate a study, and attack what its coordinator sees."""
    study = options.study_from(study_file, assignments, locals())
    if not study.data:
        raise UserError("Name the data to audit with.")
    if engine is not Engine.local:
        raise UserError("privacy-audit needs --engine local. All engines send the same messages.")
    with heavy_imports():
        from fedlantern.audit.runner import RESULTS_FILE, run_audit

    print(run_audit(study, out).verdict, f"Results: {out / RESULTS_FILE}", sep="\n")
