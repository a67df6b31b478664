"""status.json: how a run stands, who has contributed what, and what has come from each site."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from common.errors import RunFailedError, UserError
from common.files import write_atomically
from common.formats.checkpoint import Checkpoint, read_checkpoint
from common.formats.run_folder import LOCK, NOTICES, SAVED

STATUS = "status.json"
KILLED = "its process was killed, or its machine went down"


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Traffic(BaseModel):
    messages: int = 0
    bytes: int = 0


class Contribution(BaseModel):
    rows: int | None = None  # to train on, labelled or not
    labels: int = 0
    trained_on: int = 0  # the labels behind its last weights
    rounds: int = 0  # those whose model has its weights in it
    last_round: int = 0  # of those
    problem: str | None = None  # why it was last left out, even if it has come back
    sent: dict[str, Traffic] = {}  # by kind of message, as in its sent.log


class RunStatus(BaseModel):
    format: Literal[1] = 1
    state: Literal["running", "finished", "stopped", "failed"]
    round: int = 0  # the last that was completed
    reason: str | None = None
    simulation: bool | None = None  # known once a site has described itself
    started: datetime = Field(default_factory=now)
    updated: datetime = Field(default_factory=now)
    versions: dict[str, str] = {}  # the coordinator's
    unrecorded_rounds: int = 0  # the first ones, if a version without this file played them
    sites: dict[str, Contribution] = {}

    def end(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):
            self.state, self.reason = "stopped", "it was interrupted"
        elif isinstance(error, UserError | RunFailedError):
            self.state, self.reason = "failed", str(error)
        else:  # whose text could quote anything
            self.state, self.reason = "failed", f"an unexpected {type(error).__name__} ended it"

    def write(self, folder: Path) -> None:
        self.updated = now()
        text = self.model_dump_json(indent=1)
        write_atomically(folder / STATUS, text, sync=self.state != "running")


def stored_status(folder: Path) -> RunStatus | None:
    """`None` also for one that a power cut has emptied."""
    try:
        return RunStatus.model_validate_json((folder / STATUS).read_bytes())
    except FileNotFoundError, NotADirectoryError, ValidationError:
        return None


def read_status(folder: Path) -> RunStatus | None:
    """As it really stands: a run that holds no lock is not running, whatever it last wrote."""
    status = stored_status(folder)
    if status is None and (folder / SAVED).exists():
        status = inferred_status(folder, read_checkpoint(folder / SAVED))
    if status is None or status.state != "running":
        return status
    try:
        with FileLock(folder / LOCK, timeout=0):
            status = stored_status(folder) or status  # it may have ended this very moment
    except Timeout:
        return status
    if status.state == "running":
        status.state, status.reason = "stopped", KILLED
    return status


def inferred_status(folder: Path, saved: Checkpoint) -> RunStatus:
    """Of a run that has no status.json, from its checkpoint and its last notice."""
    simulated = (folder / "sites").is_dir() or bool(saved.study.data)
    status = RunStatus(
        state="running", round=saved.round, unrecorded_rounds=saved.round, simulation=simulated
    )
    for site, own in saved.statuses.items():
        status.sites[site] = Contribution(labels=own.labels)
        if site in saved.averaged:
            status.sites[site].trained_on, status.sites[site].last_round = (
                own.trainable,
                saved.round,
            )
    notices = (folder / NOTICES).read_text("utf-8") if (folder / NOTICES).exists() else ""
    after, _, last = notices.rstrip().rpartition("\n")[2].partition("\t")
    if after == str(saved.round) and last.startswith("Finished"):
        status.state, status.reason = "finished", last.partition(": ")[2].rstrip(".")
    elif after == str(saved.round) and last.startswith("Stopped"):
        status.state, status.reason = "failed", last.partition(". ")[2]
    return status


def is_finished(folder: Path) -> bool:
    status = read_status(folder)
    return status is not None and status.state == "finished"
