"""Labelling in a spreadsheet or in Label Studio, and keeping the labels safe."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from common.errors import UserError
from common.files import write_atomically
from common.imports import heavy_imports
from fedlantern.cli import options

if TYPE_CHECKING:
    from fedlantern.labelling.task import Task

commands = Typer(
    help="Label a site's open queries in a file, and back its labels up.", no_args_is_help=True
)

File = Annotated[Path, Argument(help=".csv, .xlsx, or Label Studio's .json.", show_default=False)]


@commands.command("export")
def export_queries(folder: options.SiteFolder, file: File) -> None:
    """Write the open queries, with an empty `label` column to fill in."""
    if file.exists():
        raise UserError(f"{file} exists, and may hold labels. Choose another name.")
    if not file.parent.is_dir():
        raise UserError(f"The folder {file.parent} does not exist.")
    with heavy_imports():
        from fedlantern.labelling import label_studio, sheets

    if (ending := file.suffix.lower()) not in (".csv", ".xlsx", ".json"):
        raise UserError("The file's name must end in one of .csv, .xlsx, .json.")
    task = _task(folder)
    rows = [query.row for query in task.open_queries()]
    if ending == ".json":
        files = label_studio.write_tasks(task, rows, file)
    else:
        write_atomically(
            file, (sheets.as_csv if ending == ".csv" else sheets.as_workbook)(task, rows)
        )
        files = [file]
    names, classes = ", ".join(map(str, files)), ", ".join(task.classes)
    print(f"Wrote {len(rows)} queries to {names}. The classes are: {classes}.")
    if ending == ".json":
        config = file.with_suffix(".config.xml")
        write_atomically(config, label_studio.labelling_config(task))
        print(f"Paste {config} into the Label Studio project's labelling interface.")


@commands.command("import")
def import_labels(
    folder: options.SiteFolder,
    file: File,
    who: Annotated[str | None, Option(metavar="NAME", help="[default: the file's name]")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace differing labels.")] = False,
) -> None:
    """Store a file's labels. Of a spreadsheet, none are stored if any has a problem."""
    with heavy_imports():
        from fedlantern.labelling import intake, label_studio, sheets

    task = _task(folder)
    if is_export := file.suffix.lower() == ".json":
        answers = label_studio.read_answers(task, file)
    else:
        answers = sheets.read_answers(task, file, who or file.name)
    new, problems = intake.take_in(task, answers, overwrite=overwrite, partly=is_export)
    left = len(task.open_queries())
    print(f"Stored {new} new labels of the file's {len(answers)}. {left} queries are open.")
    if problems:
        print(intake.listed("These were left out:", problems))


@commands.command("backup")
def back_up(
    folder: options.SiteFolder, file: Annotated[Path, Argument(help="The new file.")]
) -> None:
    """Copy the site's store. This is safe at any time."""
    from client_app.labels.store import Store
    from common.formats.store import STORE

    if not (folder / STORE).exists():
        raise UserError(f"{folder} has no {STORE}.")
    try:
        with closing(Store(folder / STORE)) as store:
            store.back_up(file)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}.") from None
    print(f"Copied the store to {file}.")


@commands.command("restore")
def restore_store(
    folder: options.SiteFolder,
    backup: Annotated[
        Path | None, Argument(exists=True, help="[default: the store as it is, or an empty one]")
    ] = None,
    spent: Annotated[
        float | None,
        Option(metavar="EPSILON", min=0, help="The budget spent, if the folder no longer knows."),
    ] = None,
) -> None:
    """Go on from a backup of the store, with the privacy budget spent since."""
    from client_app.labels.backups import knows_budget, restore
    from client_app.privacy.ledger import allowance
    from client_app.privacy.policy import POLICY, Policy
    from fedlantern.deployment.folders import SiteFolder

    if not folder.is_dir():
        raise UserError(f"The folder {folder} does not exist.")
    policy = Policy.read(folder / POLICY)
    if policy.max_epsilon and spent is None and not knows_budget(folder):
        raise UserError(
            f"{folder} no longer knows how much of its privacy budget is spent. Give it with "
            "--spent EPSILON: the sum over this site's studies will do."
        )
    with SiteFolder(folder).sole("site"):
        done = restore(folder, backup, allowance(spent, policy.delta) if spent else 0)
    before = "" if done.labels_before is None else f"; the site had {done.labels_before}"
    print(f"The store now holds {done.labels} labels{before}.")
    if done.replaced:
        print(f"The one that was there is kept as {done.replaced}.")


def _task(path: Path) -> Task:
    """Works whether or not the site is running."""
    from client_app.data.own_data import OwnData
    from client_app.privacy.policy import Policy
    from client_app.site import Site
    from fedlantern.deployment.folders import SiteFolder
    from fedlantern.labelling.task import Task

    folder = SiteFolder(path)
    name, data = folder.settings["name"], folder.recall("data")
    if task := data and Task.latest(Site(name, OwnData(Path(data), site=name), path, Policy())):
        return task
    raise UserError(f"No study has reached {name} yet, so it has no queries.")
