"""Runs a command, and ends all of its descendants when it exits or our standard input closes.

The input closes even if the parent is killed outright, which a signal handler would miss.
"""

import select
import subprocess
import sys
import time
from contextlib import suppress

import psutil

GRACE_SECONDS = 5


def main(command: list[str]) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    family: set[psutil.Process] = set()
    abandoned = False
    while child.poll() is None and not abandoned:
        abandoned = bool(select.select([sys.stdin], [], [], 1)[0])
        # Looked up as we go, since an orphan can no longer be found through its parent.
        family = {each for each in family if each.is_running()}
        family.update(psutil.Process().children(recursive=True))
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                family = family | set(process.children(recursive=True))
                end(process)
        _await_end(family)
    return child.wait()


def _await_end(processes: set[psutil.Process]) -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    while not all(map(has_ended, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)


def has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
