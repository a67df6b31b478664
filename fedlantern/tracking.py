"""The setting `tracking`: a run folder's figures, copied to MLflow as the study writes them."""

import csv
import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import batched
from pathlib import Path

from common.formats.model_folder import STUDY
from common.formats.run_folder import ALL_SCORES, METRICS, REPORT
from common.imports import require_extra
from common.study import Study
from common.study.files import read_study

log = logging.getLogger("fedlantern.tracking")

POLL_SECONDS = 5.0
EXPERIMENT = "fedlantern"
ARTIFACTS = [REPORT, METRICS, ALL_SCORES]  # None of them holds a row.
_MLFLOW_DEFAULTS = {
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # with its password
    # Or a server that is down would hold up the command's end for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


@contextmanager
def tracked(study: Study, out: Path) -> Iterator[None]:
    """For a block that runs the study and writes its report. No failure of MLflow's stops it."""
    if not study.tracking:
        yield
        return
    require_extra("The setting `tracking`", "mlflow", "mlflow")
    folder = study.tracking_folder
    tracker = Tracker(Path(folder).absolute().as_uri() if folder else study.tracking, out)
    done, status = threading.Event(), "FAILED"

    def follow() -> None:
        while not done.wait(POLL_SECONDS):
            with suppress(Exception):  # The next try sends what this one could not.
                tracker.log_rounds()

    (follower := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        done.set()
        follower.join()
        try:
            tracker.end(status)
        except Exception as error:  # of any store or network. Its text may quote the address.
            log.warning(
                "Could not log to MLflow (%s). All figures are in %s. Check `tracking`, and give "
                "the command again with --resume to log them.",
                getattr(error, "error_code", type(error).__name__),
                out,
            )


class Tracker:
    """One MLflow run, made when the folder has something to log."""

    def __init__(self, address: str, folder: Path) -> None:
        for name, value in _MLFLOW_DEFAULTS.items():
            os.environ.setdefault(name, value)
        import mlflow

        self._connect = partial(mlflow.MlflowClient, address)  # which can fail
        self._folder, self._run = folder, ""
        self._logged: set[tuple[str, float, int]] = set()

    def log_rounds(self) -> None:
        from mlflow.entities import Metric

        if new := [each for each in self._figures() if each not in self._logged]:
            run, now = self._started(), int(time.time() * 1_000)
            for batch in batched(new, 1_000, strict=False):
                metrics = [Metric(name, value, now, round_) for name, value, round_ in batch]
                self._connect().log_batch(run, metrics, synchronous=True)
                self._logged.update(batch)

    def end(self, status: str) -> None:
        self.log_rounds()
        run, client = self._started(), self._connect()
        try:
            # After a failure, a report would be an earlier run's.
            for name in ARTIFACTS if status == "FINISHED" else ():
                if (self._folder / name).exists():
                    client.log_artifact(run, str(self._folder / name))
        finally:
            client.set_terminated(run, status)

    def _started(self) -> str:
        from mlflow.entities import Param

        if not self._run:
            client, name = self._connect(), os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
            self._run = client.create_run(experiment, run_name=self._folder.name).info.run_id
        if not self._logged and (self._folder / STUDY).exists():
            settings = read_study(self._folder / STUDY).model_dump(exclude_none=True)
            params = [Param(key, str(value)) for key, value in settings.items()]
            self._connect().log_batch(self._run, params=params, synchronous=True)
        return self._run

    def _figures(self) -> Iterator[tuple[str, float, int]]:
        file = self._folder / METRICS
        whole_lines = file.read_text("utf-8").split("\n")[:-1] if file.exists() else []
        for line in csv.DictReader(whole_lines):
            round_ = int(line.pop("round"))
            for name, cell in line.items():
                with suppress(ValueError):  # empty, or words
                    if math.isfinite(value := float(cell)):
                        yield name, value, round_
