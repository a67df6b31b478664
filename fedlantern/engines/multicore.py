"""The local engine on several cores.

A site's state is all in its store, so any process can answer for it. This one does so for every
site whose worker is not ready: at the start, and after that worker has died.
"""

import logging
import multiprocessing
import pickle
import threading
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from client_app.simulation.sites import portable, readable_site_data
from client_app.site import Site
from client_app.training.determinism import threads_wanted
from common.learning.devices import choose_device
from common.limits import cores
from common.study import Study
from fedlantern.engines import site_worker
from fedlantern.engines.local import run_locally
from fedlantern.engines.worker_process import WorkerDiedError
from fedlantern.engines.workers import MAX_ATTEMPTS, may_have_workers, site_workers

log = logging.getLogger("fedlantern.engine")

MAX_CONCURRENT_REQUESTS = 32  # each holds a copy of the weights
WORTH_WORKERS = 350  # messages in a run. With fewer, it would end soon after a worker had started.
ROWS_LIKE_A_MESSAGE = 1_000

_one_site_at_a_time = threading.Lock()  # they share PyTorch's random generator


def run_on_all_cores(
    sites: Sequence[Site], study: Study, out: Path, resume: bool, started: Sequence[Executor] = ()
) -> None:
    """`started` are workers that have had a head start, and so pay in a shorter run."""
    if not (_can_be_shared_out(sites, study) and (started or _is_long(sites, study))):
        for each in started:
            each.shutdown(wait=False)
        return run_locally([site.handle for site in sites], study, out, resume)
    with (
        ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as callers,
        site_workers(len(sites), started) as workers,
    ):
        count = len(workers) + 1
        shares = [SiteGroup(sites[n::count], each) for n, each in enumerate([None, *workers])]
        handlers = [partial(shares[n % count].handle, n // count) for n in range(len(sites))]
        return run_locally(handlers, study, out, resume, callers)


def _is_long(sites: Sequence[Site], study: Study) -> bool:
    rows = sum(len(site_data.training) for site_data in readable_site_data(sites))
    a_round = len(sites) * study.exchanges + rows / ROWS_LIKE_A_MESSAGE
    return study.rounds * a_round >= WORTH_WORKERS


def _can_be_shared_out(sites: Sequence[Site], study: Study) -> bool:
    return (
        min(cores(), len(sites)) > 1
        and may_have_workers(study)
        and choose_device(study.device).type == "cpu"
        and not multiprocessing.current_process().daemon
        and all(threads_wanted(each.training, study) == 1 for each in readable_site_data(sites))
    )


class SiteGroup:
    """The sites of one worker. This process handles their requests while it is not ready."""

    def __init__(self, sites: Sequence[Site], worker: Executor | None) -> None:
        self._sites, self._worker = sites, worker
        self._lock = threading.Lock()  # no request may reach a new process before its sites do
        self._death_count = 0
        self._sites_loaded = self._send_sites()

    def handle(self, index: int, payload: bytes) -> bytes:
        """Return the reply of the group's site at `index` to the request `payload`."""
        with self._lock:
            try:
                if self._worker and self._sites_loaded and self._sites_loaded.done():
                    self._sites_loaded.result()
                    return _call_worker(self._worker, index, payload)
            except WorkerDiedError as error:
                log.warning("%s Another process takes over its sites.", error)
                self._replace_worker()
            # Requests are idempotent, so one that the worker left unfinished can be repeated.
            with _one_site_at_a_time:
                return self._sites[index].handle(payload)

    def _replace_worker(self) -> None:
        # New objects, since what the old ones cached predates the worker's writes to their stores.
        self._sites = [Site(old.name, old.source, old.folder, old.policy) for old in self._sites]
        self._death_count += 1
        self._sites_loaded = self._send_sites()

    def _send_sites(self) -> Future[None] | None:
        if self._worker is None or self._death_count >= MAX_ATTEMPTS:
            return None
        return self._worker.submit(site_worker.take_over, pickle.dumps(portable(self._sites)))


def _call_worker(worker: Executor, index: int, payload: bytes) -> bytes:
    reply, records = worker.submit(site_worker.answer, index, payload).result()
    for name, level, text in records:
        logging.getLogger(name).log(level, "%s", text)
    return reply
