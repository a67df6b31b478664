"""Options that several commands share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from common.errors import RunFailedError

if TYPE_CHECKING:
    from common.study import Study

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.", show_default=False)]
SiteFolder = Annotated[Path, Argument(metavar="DIR/SITE", help="The site's folder.")]
Out = Annotated[Path, Option(metavar="DIR", help="The run folder to write.")]
StudyFile = Annotated[Path | None, Option("--study", metavar="FILE", help="A study file.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. Repeatable.")
]
ReadingAssignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="`decimal`, `dates` or `encoder`.")
]
Resume = Annotated[bool, Option("--resume", help="Go on from the last finished round.")]
OwnModel = Annotated[
    str | None, Option(metavar="MODULE:FUNCTION", help="Allow the code that builds your own model.")
]

Label = Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")]
Id = Annotated[str | None, Option(metavar="COLUMN", help="A column that names each row.")]
Group = Annotated[
    str | None, Option(metavar="COLUMN", help="Keep these rows on one side of a hold-out.")
]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave it out. Repeatable.")]
Text = Annotated[list[str] | None, Option(metavar="COLUMN", help="Free text. Repeatable.")]

Data = Annotated[list[Path] | None, Argument(help="One file to split, or one for each site.")]
Test = Annotated[Path | None, Option(metavar="FILE", help="Test rows. [default: 20% of the data]")]
Sites = Annotated[int | None, Option(metavar="N", help="[default: 4]")]
Split = Annotated[str | None, Option(help="iid, dirichlet:ALPHA or column:NAME. [default: iid]")]
Initial = Annotated[
    str | None, Option(metavar="N|P%", help="Labels a site at the start. [default: 10]")
]
Budget = Annotated[int | None, Option(help="Labels a site and round. [default: 10]")]
Rounds = Annotated[int | None, Option(help="[default: 20]")]
Seed = Annotated[int | None, Option(help="[default: 0]")]
Strategy = Annotated[str | None, Option(metavar="NAME", help="Or MODULE:NAME. [default: fed-mads]")]


def assigned(assignments: list[str] | None) -> dict[str, Any]:
    from common.study.files import parse_assignment

    return dict(map(parse_assignment, assignments or []))


def study_from(
    file: Path | None, assignments: list[str] | None, options: Mapping[str, object]
) -> Study:
    """The study file, overridden by the options that were given, and then by `--set`.

    `options` are a command's parameters; those named like a setting count.
    """
    from common.study import Study
    from common.study.files import read_study

    settings = Study.model_fields
    given = {key: value for key, value in options.items() if key in settings}
    changes = {key: value for key, value in given.items() if value not in (None, [])}
    study = read_study(file) if file else Study()
    return study.changed(changes | assigned(assignments))


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise RunFailedError("Interrupted. The same command with --resume goes on.") from None
