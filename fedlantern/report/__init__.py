"""Pages and plots that need nothing else to be shown."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import jinja2
from filelock import FileLock

from common.errors import UserError
from common.files import write_atomically
from common.formats.model_folder import SCHEMA
from common.formats.run_folder import LOCK, REPORT
from common.formats.status import read_status, stored_status
from common.protocol.account import account_of
from common.record import Array
from fedlantern.report import card, charts, evidence, participation, summary, words
from fedlantern.report.contents import read_contents

SECONDS_TO_END = 20  # for a coordinator in another process, once it has been told to

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fedlantern.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,  # but no `trim_blocks`, which would join one sentence to the next
)
_TEMPLATES.globals |= {
    "card": card,
    "charts": charts,
    "summary": summary,
    "TITLES": evidence.TITLES,
    "sort_worst_first": evidence.sort_worst_first,
}
_TEMPLATES.globals |= {"account_of": account_of, "participation": participation}
_TEMPLATES.filters |= {"counted": words.counted, "listed": words.listed, "whole": words.whole}
_TEMPLATES.filters |= {"title_of": evidence.TITLES.get, "metric_name": evidence.get_metric_name}


def write_report(folder: Path) -> Path:
    """From the run folder alone. A run that has not agreed on a schema has only its status."""
    status = None if (folder / SCHEMA).exists() else read_status(folder)
    run = None if status else read_contents(folder)
    page = _TEMPLATES.get_template("report.html").render(
        run=run, status=run.status if run else status
    )
    write_atomically(folder / REPORT, page)
    return folder / REPORT


@contextmanager
def reporting(folder: Path) -> Iterator[None]:
    """Makes the report of the run in the block, however that ends."""
    try:
        yield
    except BaseException as error:
        with suppress(OSError, UserError):  # the run's own error is the one to tell
            _record_end(folder, error)
            write_report(folder)
        raise
    write_report(folder)


def _record_end(folder: Path, error: BaseException) -> None:
    """A coordinator in another process may be ended before it can say so, and never learns why."""
    interrupted = isinstance(error, KeyboardInterrupt)
    with FileLock(folder / LOCK, timeout=SECONDS_TO_END * interrupted):
        if (status := stored_status(folder)) and status.state == "running":
            status.end(error)
            status.write(folder)


def write_curves(
    file: Path, panels: Mapping[str, Mapping[str, Array]], dashed: Collection[str] = ()
) -> None:
    """A panel for each title, with a curve [rounds, (labels, score)] for each name."""
    drawn = {title: charts.line_chart(curves, charts.PANEL) for title, curves in panels.items()}
    names = list(dict.fromkeys(name for curves in panels.values() for name in curves))
    plot = _TEMPLATES.get_template("curves.svg").render(panels=drawn, names=names, dashed=dashed)
    write_atomically(file, plot.lstrip())
