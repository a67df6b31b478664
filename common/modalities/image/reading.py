"""From a folder, an array or a manifest of images to a dataset."""

import re
from pathlib import Path, PurePosixPath

import pandas as pd

from common.data.assembly import assembled, with_copies, with_group
from common.data.copies import digest_ties
from common.data.dataset import Dataset, Table
from common.data.people import MANY_PEOPLE
from common.data.recoding import recoded
from common.errors import UserError
from common.modalities.image import manifest, pictures
from common.modalities.image.folders import split_of
from common.modalities.protocol import Input
from common.modalities.schema import Schema
from common.study.data import DataSettings


def takes(source: Input, study: DataSettings) -> bool:
    return pictures.holds_images(source) or manifest.is_manifest(source, study)


def has_test_part(source: Input) -> bool:
    if isinstance(source, Path) and source.is_dir():
        return "test" in split_of(source).values()
    if not (isinstance(source, Path) and source.suffix.lower() == ".npz" and source.is_file()):
        return False
    with pictures.archive(source) as arrays:
        return "x_test" in arrays


def read(
    source: Input,
    study: DataSettings,
    part: str,
    site: str,
    *,
    guessing: bool,
    subject_columns: list[str] | None,
) -> Dataset:
    if not pictures.holds_images(source):
        return manifest.read(
            source, study, site, guessing=guessing, subject_columns=subject_columns
        )
    if study.id or study.text or study.split_column or study.hold_out:
        raise UserError(
            "Images have no columns to name with --id, --text or --split, or in `hold-out`. List "
            "them in a manifest."
        )
    cells = recoded(pictures.read_images(source, part), study, site)
    groups, labels = _groups(cells, study.group), cells.pop("label")
    hashes = pictures.digests_of(cells["image"])
    table = Table(cells if groups is None else cells.assign(group=groups), [])
    data = assembled(table, labels, hashes, study, kinds={}, digests=hashes)
    data = with_group(data, "group" if guessing or study.group else None)
    return with_copies(data, digest_ties(hashes), hashes) if guessing else data


def read_new(source: Input, study: DataSettings, schema: Schema) -> tuple[Table, pd.Index]:
    if not pictures.holds_images(source):
        return manifest.read_new(source, study, schema)
    if schema.columns:
        names = ", ".join(column.name for column in schema.columns)
        raise UserError(f"This model takes a manifest: a table of the images' paths, with {names}.")
    is_folder = isinstance(source, Path) and source.is_dir()
    part = "all" if is_folder else "test" if has_test_part(source) else "train"
    images = pictures.read_images(source, part)
    numbers = pd.RangeIndex(1, len(images) + 1, name="row")
    return Table(images, []), pd.Index(images["file"]) if "file" in images else numbers


def _groups(images: pd.DataFrame, group: str | None) -> pd.Series | None:
    """Each image's person: its DICOM patient, its folder in its class, or a match of `group`."""
    if "file" not in images:
        if group:
            raise UserError("An array of images has no folders or file names to --group by.")
        return None
    if "patient" in images and not group:
        patients = images.pop("patient")
        # Anonymisers often give every file the same one.
        if patients.nunique() > MANY_PEOPLE:
            return patients
    paths = [PurePosixPath(file) for file in images["file"]]
    if group in (None, "folder"):
        folders = pd.Series([path.parent.name for path in paths], images.index, "str")
        of_a_class = (folders == images["label"]) | folders.str.fullmatch("(?i)(unlabell?ed)?")
        groups = folders.mask(of_a_class)
        if not group:
            return groups if groups.nunique() > MANY_PEOPLE else None
    else:
        try:
            found = [re.search(group, path.name) for path in paths]
        except re.error as error:
            raise UserError(f"--group '{group}' is not a regular expression: {error}.") from None
        groups = pd.Series([m and m[min(1, m.re.groups)] for m in found], images.index, "str")
    if groups.isna().any():
        raise UserError(
            f"--group '{group}' finds no person for {images['file'][groups.isna()].iloc[0]}. Give "
            "`folder` for CLASS/PERSON/image.png, or a pattern such as '^(.+?)_' for PERSON_1.png."
        )
    return groups
