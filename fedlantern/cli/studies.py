"""Commands for one machine: simulating a study, and using what it made."""

import sys
import threading
from contextlib import nullcontext, suppress
from enum import StrEnum
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from common.errors import UserError
from common.imports import heavy_imports
from fedlantern.cli import options

if TYPE_CHECKING:
    from common.study import Study

commands = Typer()


class Engine(StrEnum):
    local = "local"
    flower = "flower"


EngineOption = Annotated[Engine, Option(help="Without Ray, or on Flower's Ray simulation.")]


@commands.command()
def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: runs/demo-N]")] = None,
    engine: EngineOption = Engine.local,
    label: Annotated[
        bool, Option("--label", help="Be one site's oracle, in your browser.")
    ] = False,
) -> None:
    """Run a small study: four hospitals learn which made-up patients are urgent."""
    with heavy_imports():
        from fedlantern.api.demo import labelled_by_you, run_demo

    out = out or new_run_folder("demo")
    if not label:
        print("Four made-up hospitals learn which of their arrivals are urgent.", flush=True)
        run_demo(out, engine.value)
        return print_result(out)
    if engine is not Engine.local:
        raise UserError("--label runs on the local engine.")
    from fedlantern.engines.serving import interrupt_on_terminate

    interrupt_on_terminate()
    with suppress(KeyboardInterrupt), labelled_by_you(out):
        print_result(out)
        print("The page stays open. Ctrl-C ends the demo.", flush=True)
        threading.Event().wait()
    return None


@commands.command()
def simulate(
    out: options.Out,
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
    engine: EngineOption = Engine.local,
    study_file: options.StudyFile = None,
    assignments: options.Assignments = None,
    resume: options.Resume = False,
) -> None:
    """Run a study over simulated sites, on labelled data."""
    study = _with_data(options.study_from(study_file, assignments, locals()))
    from fedlantern.engines.workers import head_start

    with head_start(study) if engine is Engine.local else nullcontext([]) as workers:
        with heavy_imports():
            from fedlantern.api.simulation import run_simulation

        with options.resumable():
            run_simulation(study, out, engine.value, resume, workers=workers)
    print_result(out)


@commands.command()
def compare(
    out: Annotated[Path, Option(metavar="DIR", help="Name it again to go on where it stopped.")],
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
    strategies: Annotated[
        str, Option(metavar="A,B,...", help="`random` always takes part.")
    ] = "fed-mads,fed-mads-paper,margin",
    seeds: Annotated[int, Option(min=1, max=1_000, help="Runs of each strategy.")] = 5,
    score: Annotated[
        str | None, Option(help="[default: accuracy, or average_precision for a very rare class]")
    ] = None,
    betas: Annotated[
        str,
        Option(metavar="A,B,...", help="Choose Fed-MADS's beta among these, on validation rows."),
    ] = "",
    engine: EngineOption = Engine.local,
    study_file: options.StudyFile = None,
    assignments: options.Assignments = None,
    resume: Annotated[
        bool, Option("--resume", help="Extend the runs in --out, as to more --rounds.")
    ] = False,
) -> None:
    """Compare strategies on your own data, with the same splits and training for each."""
    study = _with_data(options.study_from(study_file, assignments, locals()))
    with heavy_imports():
        from fedlantern.api import comparison

    names, candidates = (text.replace(",", " ").split() for text in (strategies, betas))
    with options.resumable():
        print(comparison.compare(study, names, seeds, out, engine.value, score, candidates, resume))


@commands.command()
def predict(
    run: options.RunFolder,
    file: Annotated[Path, Argument(help="A table, or images.", show_default=False)],
    explain: Annotated[
        bool, Option("--explain", help="Add each row's top features, and each image's heat map.")
    ] = False,
    heat_maps: Annotated[
        Path | None, Option(metavar="DIR", help="Where they go. [default: heat-maps-N]")
    ] = None,
    model: options.OwnModel = None,
    assignments: options.ReadingAssignments = None,
) -> None:
    """Print a CSV line for each row, with its prediction and the probability of each class."""
    from common.files import csv_text

    with heavy_imports():
        from fedlantern.api.trained import load

    reading = options.assigned(assignments)
    loaded = load(run, model, **reading)
    drawn = heat_maps or (explain and bool(loaded.schema.image))
    table = loaded.prediction_table(file, explain=explain, heat_maps=drawn)
    cells = [table[name].fillna("").tolist() for name in table]
    sys.stdout.write(csv_text([list(table.columns), *zip(*cells, strict=True)]))


@commands.command()
def evaluate(
    run: options.RunFolder,
    file: Annotated[Path, Argument(help="Labelled rows that it has not seen.", show_default=False)],
    out: options.Out,
    model: options.OwnModel = None,
    assignments: options.Assignments = None,
) -> None:
    """Score a finished model on labelled rows. Nothing is trained."""

    with heavy_imports():
        from fedlantern.api import evaluation

    settings = options.assigned(assignments)
    evaluation.evaluate(run, file, out=out, model=model, **settings)
    print_result(out)


@commands.command()
def report(run: options.RunFolder) -> None:
    """Make the run's report.html, also while it is going."""
    from fedlantern.report import write_report

    print(write_report(run))


@commands.command()
def init(
    data: Annotated[Path, Argument(help="A sample of the data.", show_default=False)],
    label: options.Label = None,
    id: options.Id = None,
    group: options.Group = None,
    ignore: options.Ignore = None,
    text: options.Text = None,
    assignments: options.Assignments = None,
) -> None:
    """Print a commented study file that fits a sample."""
    study = options.study_from(None, assignments, locals()).changed({"data": []})
    with heavy_imports():
        from fedlantern.api.preparation import study_template

    print(study_template(data, study), end="")


@commands.command()
def check(
    data: Annotated[Path, Argument(help="A site's file.", show_default=False)],
    study_file: Annotated[Path, Option("--study", metavar="FILE", help="The study file.")],
    policy: Annotated[
        Path | None, Option(metavar="FILE", exists=True, help="Your site's policy.toml.")
    ] = None,
    site: Annotated[
        str | None, Option(metavar="NAME", help="Your name in `recode`. [default: the file's]")
    ] = None,
    assignments: options.Assignments = None,
) -> None:
    """Show whether a site's file fits a study, and exactly what would leave the site."""
    with heavy_imports():
        from client_app.privacy.identity import ROSTER, describe_roster
        from fedlantern.api.preparation import check_file

    for line in check_file(data, options.study_from(study_file, assignments, {}), policy, site):
        print(line)
    if policy and policy.with_name(ROSTER).exists():
        print(describe_roster(policy.parent))


@commands.command()
def fetch(
    name: Annotated[str, Argument(help="Its name on Hugging Face.", show_default=False)],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
) -> None:
    """Download a pretrained encoder, to take to sites that have no internet."""
    with heavy_imports():
        from common.modalities.pretrained import encoder_folder, weights_hash

    folder = encoder_folder(name, out)
    print(f"{folder}: its weights' SHA-256 is {weights_hash(folder)}.")


def new_run_folder(name: str) -> Path:
    return next(path for n in count(1) if not (path := Path(f"runs/{name}-{n}")).exists())


def print_result(out: Path) -> None:
    from fedlantern.report.contents import read_contents
    from fedlantern.report.summary import summary

    print(*summary(read_contents(out)), f"Report: {out / 'report.html'}", sep="\n")


def _with_data(study: Study) -> Study:
    if not study.data:
        raise UserError("Name the data to simulate with.")
    return study
