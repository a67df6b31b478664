"""Where in its file each record of a dataset was read from."""

from dataclasses import dataclass
from pathlib import Path

from common.record import Array

type FileVersion = tuple[int, int]


def get_file_version(path: Path) -> FileVersion | None:
    """The file's modification time and size, or `None` if it cannot be accessed."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


@dataclass(frozen=True, eq=False)
class Origin:
    """Enough to read the same records again, in a size that does not grow with their count."""

    path: Path
    version: FileVersion | None  # from before the file was read
    expected_columns: list[str]  # the names that located the sheet and the header
    skipped_row_numbers: Array  # the rows above the last record that are not records
