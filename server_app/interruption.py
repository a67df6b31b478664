"""Stopping a deployed study in good order. Flower's own stop first cuts it off from its sites."""

import signal
import threading
import time
from pathlib import Path

STOP, CHECK_SECONDS = "stop", 0.5


def interrupt_once_there_is(file: Path) -> None:
    """Raises `KeyboardInterrupt` in the main thread then, even out of a long sleep."""
    signal.signal(signal.SIGUSR1, signal.default_int_handler)  # Flower has taken SIGINT
    main = threading.get_ident()

    def watch() -> None:
        while not file.exists():
            time.sleep(CHECK_SECONDS)
        signal.pthread_kill(main, signal.SIGUSR1)

    threading.Thread(target=watch, daemon=True).start()
