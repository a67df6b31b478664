"""`fedlantern run` and `fedlantern status`, beside a running server."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from common.errors import RunFailedError, UserError
from common.formats.run_folder import LOCK, SAVED
from common.study import Study
from common.study.scopes import Scope, require_applicable_settings
from fedlantern.deployment.folders import ServerFolder
from fedlantern.engines.flower.bundle import build_bundle
from fedlantern.engines.flower.control import Control
from server_app.interruption import STOP

log = logging.getLogger("fedlantern.run")

STOP_SECONDS = 10
SERVER_START_SECONDS = 3  # until it holds its lock; from then on it is waited for


def run_study(folder: ServerFolder, study: Study, out: Path, resume: bool) -> None:
    from common.formats.starting_point import with_inherited_settings
    from fedlantern.report import reporting
    from fedlantern.tracking import tracked
    from server_app.output.run_folder import checkpoint_to_resume

    out = out.resolve()
    _require_deployable(study, folder, resuming=resume and (out / SAVED).exists())
    study = study.without_paths().changed({"sites": None})
    study = study.changed({"start_from": study.start_from and Path(study.start_from).resolve()})
    study = with_inherited_settings(study, out if resume else None)
    saved = checkpoint_to_resume(out, study, resume)
    # Settled here so that a conflict shows at once, and a resumed run keeps what it began with.
    study = (saved.study if saved else study).over_real_sites(max(len(folder.site_keys), 1))
    control = _await_server(folder)
    if not folder.site_keys:
        raise UserError(f"{folder.path} has no sites. Add some with `fedlantern provision`.")
    with folder.sole("run"), tracked(study, out):
        run_id = _left_going(control, folder, study, out) if resume else None
        run_id = run_id or _start(control, folder, study, out, resume)
        with reporting(out):
            _follow(control, run_id, folder, out)


def _require_deployable(study: Study, folder: ServerFolder, *, resuming: bool) -> None:
    """Sites may join or withdraw during a run, so `sites` is only checked at its start."""
    require_applicable_settings(study, Scope.SIMULATION, resuming=resuming)
    site_count = len(folder.site_keys)
    if site_count and not resuming and study.sites not in (None, site_count):
        raise UserError(
            f"The setting 'sites' is {study.sites}, but {folder.path} has {site_count} provisioned "
            "sites, and all of them take part. Remove the setting, or use `fedlantern provision` "
            "and `fedlantern revoke`."
        )


def _left_going(control: Control, folder: ServerFolder, study: Study, out: Path) -> int | None:
    """This very study, if only the `run` that followed it has died."""
    active = control.active_runs()
    if not active or folder.recall("last-run") != str(out):
        return None
    if folder.state("study.toml").read_text("utf-8") != study.to_toml():
        return None
    log.info("The study is still going.")
    return active[0]


def _start(control: Control, folder: ServerFolder, study: Study, out: Path, resume: bool) -> int:
    if control.stop_all():
        log.info("Stopping the study that an earlier `run` left going.")
        with FileLock(Path(folder.recall("last-run")) / LOCK):
            pass
    folder.state("study.toml").write_text(study.to_toml(), encoding="utf-8")
    folder.remember("last-run", str(out))
    folder.state(STOP).unlink(missing_ok=True)
    files = {"study": folder.state("study.toml"), "roster": folder.state("roster.json"), "out": out}
    log.info("Starting the study over %s.", ", ".join(folder.site_keys))
    config = {key: str(path) for key, path in files.items()}
    return control.start(build_bundle(), {**config, "resume": resume})


def _follow(control: Control, run_id: int, folder: ServerFolder, out: Path) -> None:
    try:
        control.follow(run_id)
    except KeyboardInterrupt:
        folder.state(STOP).touch()
        # The study tells its sites, and then lets go of its folder.
        with suppress(Timeout), FileLock(out / LOCK, timeout=STOP_SECONDS):
            pass
        control.stop_all()
        raise


def status_lines(folder: ServerFolder) -> Iterator[str]:
    control = _control(folder)
    if control is None:
        raise RunFailedError(f"The server is not running. Start `fedlantern server {folder.path}`.")
    online, last_run = control.online_nodes(), folder.recall("last-run")
    file = Path(last_run or folder.path) / "progress.json"
    progress = json.loads(file.read_text()) if file.exists() else {}
    names = {int(node): name for node, name in folder.recall("roster").items()}
    width = max(map(len, ["site", *names.values()]))
    yield f"{'site':{width}}  state    round  labels  waiting"
    for node, name in names.items():
        known = progress.get(name, dict.fromkeys(["round", "labels", "waiting"], "-"))
        state = "online" if node in online else "offline"
        yield f"{name:{width}}  {state:7}  " + "{round:>5}  {labels:>6}  {waiting:>7}".format(
            **known
        )
    if last_run:
        yield f"\n{'Running' if control.active_runs() else 'Last run'}: {last_run}"


def _control(folder: ServerFolder) -> Control | None:
    """Until a server listens, the address in its folder is that of the one before."""
    local = folder.settings and folder.is_served and folder.recall("control")
    control = Control(local["port"], folder.authority, local["secret"]) if local else None
    return control if control and control.answers() else None


def _await_server(folder: ServerFolder) -> Control:
    """A server that was started a moment ago gets time to come up."""
    started = time.monotonic()
    while (control := _control(folder)) is None:
        if time.monotonic() - started > SERVER_START_SECONDS and not folder.is_served:
            raise UserError(f"The server is not running. Start `fedlantern server {folder.path}`.")
        time.sleep(0.2)
    return control
