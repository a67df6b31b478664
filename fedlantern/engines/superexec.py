"""In place of Flower's SuperExec, which puts a task's token on a command line for all to read."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from common.files import write_atomically
from fedlantern.engines.flower.superlink import SuperLink, Task
from fedlantern.engines.processes import flower_process

POLL_SECONDS, HEARTBEAT_SECONDS = 0.1, 0.5


@contextmanager
def executing_tasks(
    superlink: SuperLink,
    connection: Sequence[object],
    folder: Path,
    environment: Mapping[str, object],
) -> Iterator[None]:
    """Runs the SuperLink's tasks, one at a time, for the length of the block.

    `connection` holds the options by which a task reaches it. `folder` must be private.
    """
    closing, token_file, log = threading.Event(), folder / "task-token", folder / "task.log"

    def execute(task: Task) -> str:
        """Why it failed, if it did not finish."""
        try:
            write_atomically(token_file, task.token)
            command = [task.program, *connection, "--token-file", token_file]
            with flower_process(command, log, environment) as process:
                while superlink.keep_task(task) and process.poll() is None:
                    if closing.wait(HEARTBEAT_SECONDS):
                        break
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        except OSError as error:
            return f"The study's process could not be started: {error}"
        return f"The study's process died. --resume goes on. Its last line: {last_line}"

    def execute_each() -> None:
        while not closing.wait(POLL_SECONDS):
            if task := superlink.claim_task():
                superlink.end_task(task, execute(task))

    thread = threading.Thread(target=execute_each, daemon=True)
    thread.start()
    try:
        yield
    finally:
        closing.set()
        thread.join()
