"""The machine's cores, and sizes past which input is refused. docs/data.md lists those."""

import os

MAX_FILE_BYTES = 8 * 2**30  # after decompression
MAX_ROWS = 10_000_000
MAX_COLUMNS = 5_000
MAX_CELL_CHARACTERS = 100_000
MAX_CLASSES = 200
MAX_SITES = 1_024
MAX_MESSAGE_BYTES = 256 * 2**20
MAX_IMAGE_PIXELS = 64_000_000
MAX_CATEGORIES = 200  # of a column; rarer ones are modelled together
MAX_WORDS = 20_000  # likewise


def cores() -> int:
    """Those that this process may use."""
    return os.process_cpu_count() or 1
