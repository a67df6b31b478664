"""The sites of a simulation."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from client_app.data.site_data import SiteData
from client_app.privacy.policy import Policy
from client_app.simulation.arrivals import arrivals
from client_app.simulation.dealing import share_out
from client_app.simulation.split_record import (
    SubjectRecord,
    compute_fingerprint,
    generate_candidate_records,
    read_subject_record,
    write_subject_record,
)
from client_app.site import Site
from common.data.dataset import Dataset
from common.errors import UserError
from common.formats.run_folder import FINGERPRINT, SAVED, SPLIT_VERSION, has_first_split
from common.formats.starting_point import with_inherited_settings
from common.modalities.image.pictures import holds_images
from common.modalities.table.parsing.tables import Source
from common.progress import silenced
from common.study import DEMO, Study
from common.study.files import read_study
from common.study.scopes import Scope, require_applicable_settings


@dataclass(frozen=True)
class SimulatedSource:
    """A simulated site's rows, or why its file could not be read."""

    content: SiteData | UserError
    federation_size: int | None

    def site_data(self, study: Study) -> SiteData:
        if isinstance(self.content, UserError):
            raise self.content
        return self.content


def simulated_sites(
    study: Study, out: Path, sources: Sequence[Source] = (), test: Source | None = None
) -> list[Site]:
    """`sources` and `test` stand in for the study's files, for data that is already in memory."""
    sources = sources or [Path(path) for path in study.data] or [arrivals(study.sites, study.seed)]
    test = Path(study.test) if test is None and study.test else test
    guessing, record = not has_first_split(out), read_subject_record(out)
    if guessing and record is None:
        record = _recover_subject_record(study, out, sources, test)
    contents = share_out(study, sources, test, guessing, record)
    _allow_open_files(3 * len(contents) + 256)
    return [
        Site(
            name,
            SimulatedSource(content, len(contents)),
            out / "sites" / str(number),
            Policy.allowing(study),
        )
        for number, (name, content) in enumerate(contents.items(), start=1)
    ]


def _recover_subject_record(
    study: Study, run_directory: Path, sources: Sequence[Source], test: Source | None
) -> SubjectRecord | None:
    """Return the subject columns that reproduce the split of an earlier version's run, if any."""
    for record in generate_candidate_records(run_directory):
        with silenced(), suppress(UserError):
            contents = share_out(study, sources, test, guessing=True, record=record).values()
            readable = (each for each in contents if isinstance(each, SiteData))
            fingerprint = SPLIT_VERSION + compute_fingerprint(study, readable)
            if fingerprint == (run_directory / FINGERPRINT).read_text():
                return record
    return None


def record_subject_columns(sites: Sequence[Site], run_directory: Path) -> None:
    """Store the subject columns of a new run's sites, for when it is resumed."""
    by_name = {site.name: data for site in sites for data in readable_site_data([site])}
    write_subject_record(run_directory, by_name)


def require_simulation_settings(
    study: Study, out: Path, sources: Sequence[Source] = (), *, on_flower: bool
) -> None:
    """Refuse the settings that would have no effect on this simulation.

    Args:
        study: The settings, as their user gave them.
        out: The run directory. If it holds a run already, such settings only get a warning.
        sources: Data that stands in for `study.data`.
        on_flower: Whether messages go through Flower's runtime.
    """
    absent_scopes = [Scope.DEPLOYMENT] if on_flower else [Scope.DEPLOYMENT, Scope.FLOWER]
    if (sources := sources or list(map(Path, study.data))) and all(map(holds_images, sources)):
        absent_scopes.append(Scope.COLUMNS)
    require_applicable_settings(study, *absent_scopes, resuming=(out / SAVED).exists())


def sites_for_nodes(study_file: str, out: Path, nodes: int) -> list[Site]:
    """Under `flwr run`, where a mistake has to reach the user through the sites' refusals."""
    try:
        study = with_inherited_settings(read_study(Path(study_file)), out) if study_file else DEMO
        if study.sites not in (None, nodes):
            raise UserError(f"The study has {study.sites} sites, but num-supernodes is {nodes}.")
        if not (out / SAVED).exists():
            require_simulation_settings(study, out, on_flower=True)
        # `simulate` has read the same files, and told its user what it found.
        with silenced() if (out / FINGERPRINT).exists() else nullcontext():
            sites = simulated_sites(study.changed({"sites": nodes}), out)
        record_subject_columns(sites, out)
        return sites
    except UserError as error:
        return [
            Site(
                f"site-{n + 1}",
                SimulatedSource(error, nodes),
                out / "sites" / str(n + 1),
                Policy(min_count=1),
            )
            for n in range(nodes)
        ]


def portable(sites: Sequence[Site]) -> list[Site]:
    """Copies for another process, which hold no rows but their own."""

    def compacted(data: Dataset) -> Dataset:
        return replace(data, frame=data.cells, order=None)

    def copy(site: Site) -> Site:
        share = site.source
        if isinstance(share, SimulatedSource) and isinstance(own := share.content, SiteData):
            own = replace(own, training=compacted(own.training), held_out=compacted(own.held_out))
            share = replace(share, content=own)
        return Site(site.name, share, site.folder, site.policy)

    return [copy(site) for site in sites]


def readable_site_data(sites: Sequence[Site]) -> list[SiteData]:
    contents = [site.source.content for site in sites if isinstance(site.source, SimulatedSource)]
    return [content for content in contents if isinstance(content, SiteData)]


def _allow_open_files(count: int) -> None:
    """Each site keeps its store open, and a usual limit is 1,024, or 256 on a Mac."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            with suppress(ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
