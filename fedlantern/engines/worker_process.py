"""One child process that executes function calls, and whose death is always detected.

It is spawned, since a fork of a process that has threads may deadlock. Unlike the standard
library's, a loky process does not execute the user's script again as it starts. loky's executor is
not used: it silently replaces a worker whose memory has grown, and its result pipe stays open in
the parent, which blocks forever if a worker is killed in mid-write.
"""

import importlib
import logging
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from multiprocessing.connection import Connection

import cloudpickle
import psutil
from loky.backend import get_context
from tqdm import tqdm

from common.errors import RunFailedError
from common.imports import heavy_imports

_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class WorkerDiedError(RunFailedError):
    """A worker process exited before it returned a call's result."""


class WorkerProcess:
    """Starts on construction. Only one thread at a time may use `call_function`."""

    def __init__(self, log_level: int) -> None:
        context = get_context("loky")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=_serve_calls, args=(child_connection, os.getpid(), log_level), env=_ONE_THREAD
        )
        with child_connection:  # closed here, so that the child's exit is an EOF
            self._process.start()

    def call_function[T](self, function: Callable[[], T]) -> T:
        """Execute `function` in the process, and return its result or raise its exception.

        Raises:
            WorkerDiedError: The process has exited, before or during the call.
        """
        request = cloudpickle.dumps(function)
        try:
            self._connection.send_bytes(request)
            response = self._connection.recv_bytes()
        except EOFError, OSError:
            raise WorkerDiedError("A worker process died, perhaps for lack of memory.") from None
        result: T
        result, error, traceback_text = pickle.loads(response)
        if error is not None:
            raise error from RuntimeError(f"In a worker process:\n{traceback_text}")
        return result

    def kill(self) -> None:
        """End the process, if it is running. A call in progress raises `WorkerDiedError`."""
        self._process.terminate()
        self._process.join()


def import_training_modules() -> None:
    """Import PyTorch and the site's code, so that a worker's first request does not wait for it."""
    with heavy_imports():
        importlib.import_module("client_app.round")


def _serve_calls(connection: Connection, parent_pid: int, log_level: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()
    logging.getLogger("fedlantern").setLevel(log_level)
    tqdm.set_lock(threading.RLock())  # its default is a named semaphore, which a kill would leak
    with suppress(EOFError, ConnectionError):  # the parent has exited
        import_context: Callable[[], AbstractContextManager[None]] = heavy_imports
        while True:
            connection.send_bytes(_execute_call(connection.recv_bytes(), import_context()))
            import_context = nullcontext  # the first call has imported the large libraries


def _execute_call(request: bytes, import_context: AbstractContextManager[None]) -> bytes:
    try:
        with import_context:
            function = pickle.loads(request)
        response: bytes = cloudpickle.dumps((function(), None, ""))
    except BaseException as error:
        response = cloudpickle.dumps((None, error, traceback.format_exc()))
    return response


def _exit_with_parent(parent_pid: int) -> None:
    try:
        psutil.Process(parent_pid).wait()
    finally:
        os._exit(1)
