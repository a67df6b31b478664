"""A study or an evaluation, coordinated under its run folder's lock."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from common.errors import RunFailedError, UserError
from common.formats.run_folder import LOCK
from common.formats.starting_point import with_inherited_settings
from common.study import Study
from server_app.federation.membership import Federation
from server_app.federation.summing import SummationWrapper
from server_app.federation.transport import Transport
from server_app.output.run_folder import RunFolder, checkpoint_to_resume
from server_app.run import run_study
from server_app.validation import validate


def coordinate(
    transport: Transport,
    study: Study,
    out: Path,
    resume: bool,
    roster: Callable[[], dict[int, str]] = dict,
    wrap_summation: SummationWrapper | None = None,
) -> None:
    folder, study = RunFolder(out), with_inherited_settings(study, out if resume else None)
    if saved := checkpoint_to_resume(out, study, resume):
        study = study.changed({"encoder": saved.study.encoder})
    if origin := study.evaluate:  # Sites are not told the coordinator's path.
        study = study.changed({"evaluate": Path(origin).name})
    federation = Federation(transport, study, roster, folder.notify, folder.journal)
    try:
        with FileLock(out / LOCK, timeout=1):  # `report` takes it for an instant
            saved = checkpoint_to_resume(out, study, resume)
            with folder.journal.running(saved), federation.announcing_end():
                if origin:
                    validate(Path(origin), study, federation, folder)
                else:
                    run_study(study, federation, folder, saved, wrap_summation)
    except Timeout:
        raise UserError(f"Another run is writing to {out}.") from None
    except OSError as error:
        raise RunFailedError(f"Cannot write to {out}: {error.strerror}.") from None
