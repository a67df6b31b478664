"""What a simulation stores about its split, so that it resumes on the same one.

The split depends on the inferred subject columns. They are recorded, so that a change to the
inference cannot move the rows of an existing run.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from client_app.data.site_data import SiteData
from common.data.row_keys import content_hashes, group_hashes
from common.errors import UserError
from common.files import write_atomically
from common.formats.checkpoint import read_checkpoint
from common.formats.run_folder import FINGERPRINT, NOTICES, SAVED
from common.study.data import DataSettings

SUBJECTS = "sites/subjects.json"
_UNRECORDED_NOTICE = re.compile(r"^0\t(?:([^'].*?): )?'(.+)' seems to name people: ", re.MULTILINE)
_MAX_CANDIDATES = 64


class SubjectRecord(BaseModel):
    format: Literal[1] = 1
    training: dict[str, list[str]]  # by site; the sites of a single source have equal entries
    test: list[str] | None  # None if it is not known

    def get_training_columns(self, site: str | None) -> list[str]:
        """Return the subject columns of one site's source, or for None, of the only source."""
        if site is None:
            return next(iter(self.training.values()), [])
        return self.training.get(site, [])


def compute_fingerprint(study: DataSettings, sites: Iterable[SiteData]) -> str:
    """Return a hash of each site's training rows and initial labels."""
    rows = hashlib.sha256()
    for site_data in sites:
        data = site_data.training
        rows.update(data.keys.tobytes() + group_hashes(data.labels).tobytes())
        if study.id:
            cells = data.frame if data.has_cells else data.frame[list(data.kinds)]
            rows.update(content_hashes(cells)[data.order].tobytes())
            rows.update(b"" if data.digests is None else data.digests.tobytes())
    return rows.hexdigest()


def write_subject_record(run_directory: Path, sites: Mapping[str, SiteData]) -> None:
    """Record the subject columns of a new run. A run with a checkpoint keeps its record."""
    if (run_directory / SAVED).exists():
        return
    record = SubjectRecord(
        training={name: data.training.person_columns for name, data in sites.items()},
        test=next((data.held_out.person_columns for data in sites.values()), None),
    )
    (file := run_directory / SUBJECTS).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, record.model_dump_json())


def read_subject_record(run_directory: Path) -> SubjectRecord | None:
    """Return the record of a run that has begun, or None if there is none."""
    file = run_directory / SUBJECTS
    if not (file.exists() and (run_directory / SAVED).exists()):
        return None
    try:
        return SubjectRecord.model_validate_json(file.read_bytes())
    except ValidationError:
        raise UserError(f"{file} is damaged, or from a newer Fedlantern.") from None


def generate_candidate_records(run_directory: Path) -> Iterator[SubjectRecord]:
    """Yield the possible records of a run that began before they were written, simplest first.

    Its notices name each source's primary subject column. Any others are among the columns that
    its model leaves out. The run's fingerprint tells which candidate is right.
    """
    if not all((run_directory / name).exists() for name in (SAVED, NOTICES, FINGERPRINT)):
        return
    primary = dict(_UNRECORDED_NOTICE.findall((run_directory / NOTICES).read_text("utf-8")))
    saved = read_checkpoint(run_directory / SAVED)
    unmodelled = [*primary.values(), *saved.agreed.left_out, *saved.study.ignore, *saved.study.text]
    others = [name for name in dict.fromkeys(unmodelled) if {name} != set(primary.values())]
    subsets = chain.from_iterable(combinations(others, size) for size in range(len(others) + 1))
    for subset in islice(subsets, _MAX_CANDIDATES if primary else 1):
        training = {site: list(dict.fromkeys([name, *subset])) for site, name in primary.items()}
        yield SubjectRecord(training=training, test=next(iter(training.values()), None))
