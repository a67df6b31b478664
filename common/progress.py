"""Progress goes to stderr, through the `fedlantern` logger."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from logging.handlers import BufferingHandler, RotatingFileHandler
from pathlib import Path

# Flower passes on only text, so these mark what in its logs and errors is meant for the user.
PREFIX, MISTAKE, FAILURE = "fedlantern: ", "The study cannot start. ", "The run failed. "


LOG_BYTES = 2**20


def show_progress(prefix: str = "") -> None:
    """Does nothing if the program has already given the logger a handler."""
    logger = logging.getLogger("fedlantern")
    if not logger.handlers:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter(f"{prefix}%(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False


class LogFile(RotatingFileHandler):
    """It keeps the last two megabytes, for its owner alone, since a site's may quote cells."""

    def __init__(self, file: Path) -> None:
        super().__init__(file, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def _open(self) -> TextIOWrapper:
        Path(self.baseFilename).touch(mode=0o600)
        return super()._open()


def log_to(file: Path) -> None:
    logging.getLogger("fedlantern").addHandler(LogFile(file))


@contextmanager
def warnings_logged() -> Iterator[list[str]]:
    """Gives a list that holds, after the block, each warning that was logged within it, once."""
    logger, kept, texts = (
        logging.getLogger("fedlantern"),
        BufferingHandler(sys.maxsize),
        list[str](),
    )
    kept.setLevel(logging.WARNING)
    logger.addHandler(kept)
    try:
        yield texts
    finally:
        logger.removeHandler(kept)
        texts += dict.fromkeys(" ".join(record.getMessage().split()) for record in kept.buffer)


@contextmanager
def silenced(name: str = "fedlantern", below: int = logging.CRITICAL) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(below)
    try:
        yield
    finally:
        logger.setLevel(level)
