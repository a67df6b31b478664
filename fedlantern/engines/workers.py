"""Pools of worker processes, each of which does one core's work."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

from common.errors import RunFailedError
from common.limits import cores
from common.study import Study
from common.study.federation import DEFAULT_SITES
from fedlantern.engines.worker_process import (
    WorkerDiedError,
    WorkerProcess,
    import_training_modules,
)

log = logging.getLogger("fedlantern.engine")

MOST_PROCESSES = 8  # each has its own copy of PyTorch
WORTH_A_HEAD_START = 100  # messages in a run
MAX_ATTEMPTS = 3  # processes that one task may use up


class WorkerPool(Executor):
    """Runs each task in a process, and again in a new one if that dies. Tasks must be idempotent.

    A process starts with its first task. One that dies does not affect the others' tasks.
    """

    def __init__(self, size: int, log_level: int, max_attempts: int) -> None:
        self._log_level, self._max_attempts = log_level, max_attempts
        self._threads = ThreadPoolExecutor(size)
        self._processes: dict[int, WorkerProcess] = {}  # by the id of the thread that calls it
        self._lock, self._is_closed = threading.Lock(), False

    def submit[**P, T](
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """Schedule a call. Its future has `WorkerDiedError` once `max_attempts` processes died."""
        return self._threads.submit(self._run_task, partial(function, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Kill the processes. Unfinished tasks are always cancelled."""
        with self._lock:
            self._is_closed = True
            for process in self._processes.values():
                process.kill()
        self._threads.shutdown(wait, cancel_futures=True)

    def _run_task[T](self, task: Callable[[], T]) -> T:
        for attempt in range(1, self._max_attempts):
            try:
                return self._attempt_task(task)
            except WorkerDiedError as error:
                log.warning("%s Resuming its work (attempt %d).", error, attempt + 1)
        return self._attempt_task(task)

    def _attempt_task[T](self, task: Callable[[], T]) -> T:
        thread_id = threading.get_ident()
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if thread_id not in self._processes:
                self._processes[thread_id] = WorkerProcess(self._log_level)
            process = self._processes[thread_id]
        try:
            return process.call_function(task)
        except WorkerDiedError:
            with self._lock:
                if self._is_closed:
                    raise CancelledError from None
                self._processes.pop(thread_id).kill()
            raise


@contextmanager
def worker_pool(
    workers: int | None = None, advice: str = "--resume goes on."
) -> Iterator[Executor]:
    """Provide a `WorkerPool` for the duration of the block.

    Args:
        workers: The number of processes. By default, one per core.
        advice: Appended to the error of a task whose process died `MAX_ATTEMPTS` times.
    """
    try:
        with WorkerPool(workers or cores(), logging.WARNING, MAX_ATTEMPTS) as pool:
            yield pool
    except WorkerDiedError as error:
        raise RunFailedError(f"{error} That happened {MAX_ATTEMPTS} times. {advice}") from None


@contextmanager
def site_workers(sites: int, started: Sequence[Executor] = ()) -> Iterator[list[Executor]]:
    """Those that answer for simulated sites beside this process. They start at once."""
    level = logging.getLogger("fedlantern").getEffectiveLevel()
    with ExitStack() as running:
        count = min(cores(), sites, MOST_PROCESSES) - 1
        # These workers hold state, so the caller must see each death.
        pools = [
            running.enter_context(WorkerPool(1, level, max_attempts=1))
            for _ in range(len(started), count)
        ]
        for pool in pools:
            pool.submit(import_training_modules)
        yield [*started[:count], *pools]


def may_have_workers(study: Study) -> bool:
    """As far as the study tells, without its data or PyTorch."""
    return not (study.threads or study.plugins or study.device.startswith("cuda"))


def head_start(study: Study) -> AbstractContextManager[list[Executor]]:
    """The `site_workers` of a study that is likely to use them, so that they can import PyTorch
    while this process does."""
    sites = study.sites or (len(study.data) if len(study.data) > 1 else DEFAULT_SITES)
    is_light = may_have_workers(study) and not study.text
    is_long = study.rounds * study.exchanges * sites >= WORTH_A_HEAD_START
    return site_workers(sites if is_light and is_long else 1)
