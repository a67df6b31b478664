"""A manifest: a table in which one column holds the paths of images."""

import logging
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np
import pandas as pd

from common.data.assembly import with_copies, with_group
from common.data.copies import digest_ties
from common.data.dataset import Dataset, Table
from common.data.people import MANY_PEOPLE, linked
from common.errors import UserError
from common.modalities.image.folders import is_image, is_named_as_image
from common.modalities.image.pictures import Picture, digests_of, examined
from common.modalities.protocol import Input
from common.modalities.schema import Schema
from common.modalities.table.parsing import study_table
from common.modalities.table.parsing.tables import Source, first_cells, name_of
from common.modalities.table.reading import dataset_of
from common.study.data import DataSettings
from common.study.names import column_key

log = logging.getLogger("fedlantern.data")

_PATIENT = "DICOM patient"
_ABSOLUTE_PATH = r"[A-Za-z]:[\\/]|\\\\|/[^/]+/"
_CELLS_TRIED = 3  # as files, in a column whose cells do not end as images' names do


def is_manifest(source: Input, study: DataSettings) -> bool:
    """A table whose images are nowhere to be found stays a table, if it has anything else."""
    if study.text or isinstance(source, np.ndarray):
        return False
    try:
        columns = _free_columns(source, study)
    except UserError:
        return False  # The table reader says why.
    named, found = _path_columns(source, columns)
    if found or (named and len(named) == len(columns)):
        return True
    for name in named:
        log.warning(
            "%s is read as a table, without images: '%s' names files that are not there, such as "
            "%s. Correct the paths, or list the column in `ignore`.",
            *(name_of(source), name, _file(source, columns[name][0])),
        )
    return False


def read(
    source: Input,
    study: DataSettings,
    site: str,
    *,
    guessing: bool,
    subject_columns: list[str] | None,
) -> Dataset:
    assert not isinstance(source, np.ndarray)
    paths, study = _paths_and_settings(source, study)
    reading = study_table.read_training_rows(source, study)
    pictures, patients = _pictures(source, reading.frame[paths], reading.rows)
    data = dataset_of(
        reading,
        study,
        site,
        guessing=guessing,
        subject_columns=subject_columns,
        digests=digests_of(pictures),
    )
    kinds = {
        name: "identifier" if _holds_paths(data[name]) else kind
        for name, kind in data.kinds.items()
    }
    data = replace(data, frame=_with_pictures(data.frame, pictures, paths), kinds=kinds)
    # Anonymisers often give every file the same patient.
    if guessing and not study.group and patients.nunique() > MANY_PEOPLE:
        return _with_patients(data, patients)
    return data


def read_new(source: Input, study: DataSettings, schema: Schema) -> tuple[Table, pd.Index]:
    assert not isinstance(source, np.ndarray)
    paths, study = _paths_and_settings(source, study)
    cells = study_table.read_new_rows(source, study, schema)
    pictures, _ = _pictures(source, cells[paths], cells.index)
    named = cells.assign(file=cells.get("file", cells[paths])).reset_index(drop=True)
    return Table(_with_pictures(named, pictures, paths), []), cells.index


def portable_cells(source: pd.DataFrame, study: DataSettings) -> pd.DataFrame:
    """The cells of any data frame, such that they mean the same when saved in another folder."""
    if not is_manifest(source, study):
        return study_table.read_cells(source, study)
    paths, study = _paths_and_settings(source, study)
    cells = study_table.read_cells(source, study)
    return cells.assign(**{paths: [str(_file(source, cell)) for cell in cells[paths]]})


def _free_columns(source: Source, study: DataSettings) -> dict[str, list[str]]:
    """The first cells of each column to which the study gives no role."""
    roles = [study.label or "label", *study.unmodelled, *study.categorical, *study.numeric]
    taken, columns = set(map(column_key, roles)), first_cells(source, roles[:1])
    return {name: cells for name, cells in columns.items() if column_key(name) not in taken}


def _path_columns(source: Source, columns: dict[str, list[str]]) -> tuple[list[str], list[str]]:
    """Those whose cells are named as images are, and those of which some image is there."""
    named = [name for name, cells in columns.items() if _are_image_names(cells)]

    def leads_to_images(name: str) -> bool:
        files = (
            _file(source, cell) for cell in columns[name][: None if name in named else _CELLS_TRIED]
        )
        return any(file.is_file() and is_image(file) for file in files)

    return named, list(filter(leads_to_images, columns))


def _are_image_names(cells: list[str]) -> bool:
    names = (cell for cell in cells if "." in cell[-6:] and "://" not in cell)
    return 2 * sum(is_named_as_image(PurePath(name)) for name in names) > len(cells)


def _holds_paths(column: pd.Series) -> bool:
    """Such as those of masks or of folders, which must not be named as categories."""
    if column.dtype != "str":
        return False
    values = column.dropna().drop_duplicates()
    return _are_image_names(values.tolist()) or values.str.match(_ABSOLUTE_PATH).any().item()


def _paths_and_settings(source: Source, study: DataSettings) -> tuple[str, DataSettings]:
    """The column of paths, and the settings under which the table reader takes the others."""
    try:
        columns = _free_columns(source, study)
    except UserError as error:
        raise UserError(f"This model takes images. {name_of(source)}: {error}") from None
    named, found = _path_columns(source, columns)
    if not (paths := found or named):
        raise UserError(f"This model takes images. {name_of(source)} has no column of their paths.")
    if len(paths) > 1:
        raise UserError(
            f"{name_of(source)} has paths of images in '{paths[0]}' and in '{paths[1]}'. A row has "
            "one image, so leave out the other with --ignore."
        )
    if "image" in map(column_key, filter(None, [study.id, study.group, study.split_column])):
        raise UserError(
            f"{name_of(source)}: the name 'image' is kept for the images. Rename that column."
        )
    changes = {"label": study.label or "label", "ignore": [*study.ignore, paths[0], "image"]}
    return paths[0], study.model_copy(update=changes)


def _file(source: Source, cell: str) -> Path:
    folder = source.absolute().parent if isinstance(source, Path) else Path.cwd()
    path = cell.replace("\\", "/")
    # The table reader composes accents, which a Mac keeps apart in the names of files.
    if not (path.isascii() or (folder / path).exists()):
        apart = folder / unicodedata.normalize("NFD", path)
        return apart if apart.exists() else folder / path
    return folder / path


def _pictures(
    source: Source, paths: pd.Series, rows: Iterable[int]
) -> tuple[list[Picture], pd.Series]:
    files = []
    for row, cell in zip(rows, paths.fillna(""), strict=True):
        listed = f"{name_of(source)}: row {row}, column '{paths.name}': "
        if not cell:
            raise UserError(f"{listed}there is no path. Give one, or delete the row.")
        if not is_image(file := _file(source, cell)):
            fault = (
                "is not an image in a format that is read" if file.exists() else "does not exist"
            )
            raise UserError(f"{listed}{file} {fault}.")
        files.append(Picture(file, listed=listed))
    return examined(files)


def _with_pictures(cells: pd.DataFrame, pictures: list[Picture], paths: str) -> pd.DataFrame:
    """The pictures take the name `image` from any column that has it."""
    names = {name: f"{name} (data)" for name in cells.columns if column_key(name) == "image"}
    if paths in names and "file" not in map(column_key, cells.columns):
        names[paths] = "file"
    return cells.rename(columns=names).assign(image=pd.Series(pictures, cells.index, object))


def _with_patients(data: Dataset, patients: pd.Series) -> Dataset:
    data = replace(data, frame=data.frame.assign(**{_PATIENT: patients}))
    if data.person_columns:
        people = linked(data.people, data.identities(_PATIENT))
        return replace(data, people=people, person_columns=[*data.person_columns, _PATIENT])
    assert data.digests is not None
    return with_copies(with_group(data, _PATIENT), digest_ties(data.digests), data.digests)
