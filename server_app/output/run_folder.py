"""Writing the run folder, and when that may be done."""

import json
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from common.errors import UserError
from common.files import csv_text, write_atomically
from common.formats import model_folder
from common.formats.checkpoint import Checkpoint, read_checkpoint
from common.formats.model_folder import HELD_OUT
from common.formats.run_folder import (
    ALL_SCORES,
    CALIBRATION,
    COLUMNS,
    DIFFERENCES,
    EVIDENCE,
    FINISHED_MODELS,
    NOTICES,
    PROGRESS,
    REPORT,
    RULES,
    SAVED,
    SITE_NOTICES,
    read_lines,
)
from common.formats.status import STATUS, stored_status
from common.protocol import wire
from common.protocol.replies import Status
from common.study import Study
from server_app.output.journal import Journal

log = logging.getLogger("fedlantern.server")

_OWN_FILES = [SAVED, *COLUMNS, NOTICES, RULES, CALIBRATION, DIFFERENCES, REPORT, HELD_OUT]
_OWN_FILES += [*model_folder.FILES, model_folder.EFFECTS, *EVIDENCE]
_MAY_CHANGE_ON_RESUME = {
    *("rounds", "max-labels", "target", "target-score", "enough", "lull", "deadline"),
    *("timeout", "quorum", "device", "data", "test", "cache"),
    *("alignment", "top-k", "prior", "purpose", "evaluation-epsilon"),
    *("instructions", "class-descriptions", "label-twice"),
}


def checkpoint_to_resume(path: Path, study: Study, resume: bool) -> Checkpoint | None:
    """`None` for a new run. Refuses a folder in which the run would overwrite something."""
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is a file, so it cannot be the run folder.")
    if not (resume and (path / SAVED).exists()):
        if (path / SAVED).exists():
            advice = "Choose" if study.evaluate else "Add --resume, or choose"
            raise UserError(f"{path} holds another run. {advice} another --out.")
        # A run that failed as it opened has left only these two, and may be tried again.
        own = (
            [name for name in _OWN_FILES if name != REPORT]
            if stored_status(path)
            else [*_OWN_FILES, STATUS]
        )
        if taken := [name for name in own if (path / name).exists()]:
            raise UserError(f"{path} already holds a {taken[0]}. Choose another --out.")
        return None
    saved = read_checkpoint(path / SAVED)
    for unset in ("secure_aggregation", "encoder"):  # they were settled when the run began
        if getattr(study, unset) is None:
            study = study.changed({unset: getattr(saved.study, unset)})
    before, now = saved.study.model_dump(), study.model_dump()
    if changed := [
        key for key in now if key not in _MAY_CHANGE_ON_RESUME and now[key] != before[key]
    ]:
        key = changed[0]
        raise UserError(
            f"{path} holds another run: its '{key}' is {before[key]!r}, not {now[key]!r}."
        )
    if study.dp_sgd and study.rounds != saved.study.rounds:
        raise UserError(
            f"The privacy budget of {path} is shared out over {saved.study.rounds} rounds."
        )
    if study.rounds < saved.round:
        raise UserError(f"{path} has already had {saved.round} rounds, more than {study.rounds}.")
    saved.study = study
    return saved


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.journal = path, Journal(path)
        self._sites: dict[str, dict[str, int]] = {}
        self._said: set[str] = set()
        self._unwritten: list[str] = []
        self._round: int | None = None

    def begin(self, state: Checkpoint) -> None:
        """Start the folder, or take it back to its checkpoint."""
        self.path.mkdir(parents=True, exist_ok=True)
        if state.round < state.study.rounds and (self.path / ALL_SCORES).exists():
            self._keep_finished_model(state.round)
        write_atomically(self.path / SAVED, wire.encode(state))
        model_folder.write_description(self.path, state.study, state.agreed)
        # The last round's model is reviewed again, unless it has had its final evaluation.
        self.remove_rounds_after(state.round - (state.scored != state.round))
        self._round = state.round
        if (of_sites := self.path / SITE_NOTICES).exists():
            self._append(NOTICES, of_sites.read_text("utf-8"))
            of_sites.unlink()
        self._append(NOTICES, "".join(self._unwritten))

    def remove_rounds_after(self, last_round: int) -> None:
        for name, columns in COLUMNS.items():
            file, rows = self.path / name, []
            if file.exists() and (text := file.read_text("utf-8").rpartition("\n")[0]):
                write_atomically(file, f"{text}\n")  # without a row that a crash cut short
                table = read_lines(file).query("round <= @last_round")
                rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
            write_atomically(file, csv_text([columns, *rows]))

    def _keep_finished_model(self, round_: int) -> None:
        """Copy the model and its evidence, which further rounds will replace."""
        directory = self.path / FINISHED_MODELS / f"round-{round_}"
        if not directory.exists():
            (staged := directory.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
            for name in _OWN_FILES:
                if name != SAVED and (self.path / name).exists():
                    write_atomically(staged / name, (self.path / name).read_bytes())
            staged.rename(directory)
        location = directory.relative_to(self.path)
        self.notify(f"The model of round {round_} is kept with its evidence in {location}.")

    def save(self, state: Checkpoint) -> None:
        for name in EVIDENCE:  # of an earlier model, which `begin` has kept
            (self.path / name).unlink(missing_ok=True)
        write_atomically(self.path / SAVED, wire.encode(state))
        self.publish(state)
        self.journal.end_round(state.round)
        self._round = state.round

    def save_evaluation(self, state: Checkpoint) -> None:
        """Add it to the checkpoint as it was saved, which is from before that round's review."""
        saved = read_checkpoint(self.path / SAVED)
        saved.agreed, saved.scored, saved.scored_sites = (
            state.agreed,
            state.scored,
            state.scored_sites,
        )
        write_atomically(self.path / SAVED, wire.encode(saved))

    def gather_held_out(self) -> None:
        """Simulated sites each leave their own in their folders."""
        parts = sorted(self.path.glob(f"sites/*/{HELD_OUT}"))
        if texts := [part.read_text("utf-8").partition("\n") for part in parts]:
            lines = "".join(own for _, _, own in texts)
            write_atomically(self.path / HELD_OUT, f"{texts[0][0]}\n{lines}", sync=False)
        for part in parts:
            part.unlink()

    def publish(self, state: Checkpoint) -> None:
        from common.formats.model_file import write_model
        from common.models import build_model

        if state.trained:
            model = build_model(state.study, state.agreed)
            model.load(state.weights)
            write_model(self.path, model)
            model_folder.write_explanation(self.path, state.agreed, state.prior, state.effects)

    def show_sites(self, round_: int, statuses: Mapping[str, Status]) -> None:
        """For `fedlantern status`."""
        for site, status in statuses.items():
            self._sites[site] = {
                "round": round_,
                "labels": status.labels,
                "waiting": status.waiting,
            }
        write_atomically(self.path / PROGRESS, json.dumps(self._sites), sync=False)

    def add_lines(self, name: str, lines: Iterable[Mapping[str, object]]) -> None:
        self._append(name, csv_text([line.get(key) for key in COLUMNS[name]] for line in lines))

    def notify(self, text: str, *, quietly: bool = False) -> None:
        """Tell the coordinator, at most once a round, and keep it for the report."""
        line = f"{self._round or 0}\t{' '.join(text.split())}\n"
        if line not in self._said:
            self._said.add(line)
            log.log(logging.DEBUG if quietly else logging.INFO, "%s", text)
            if self._round is None:
                self._unwritten.append(line)
            else:
                self._append(NOTICES, line)

    def _append(self, name: str, text: str) -> None:
        with (self.path / name).open("a", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
