"""The one adapter to Flower's private modules. A test fails when what it uses of them changes.

It runs a SuperLink and a SuperNode inside our own processes. As programs, they start a process for
each message, sleep between polls, and open ports that obey any user of the machine.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import flwr.app  # noqa: F401  # adds the console handler that `flower_logging_to` replaces

from common.progress import LogFile

FLOWER_LOGGER = logging.getLogger("flwr")
NODE_KEY_HEADER = "flwr-public-key"
SERVER_TIME_HEADER = "fedlantern-server-time"  # comes with the refusal of a known key


@contextmanager
def flower_logging_to(file: Path) -> Iterator[None]:
    """Its warnings and errors, in place of several lines a message on the terminal."""
    handler = LogFile(file)
    handler.setLevel(logging.WARNING)
    before = FLOWER_LOGGER.handlers, FLOWER_LOGGER.propagate
    FLOWER_LOGGER.handlers, FLOWER_LOGGER.propagate = [handler], False
    try:
        yield
    finally:
        FLOWER_LOGGER.handlers, FLOWER_LOGGER.propagate = before
        handler.close()
