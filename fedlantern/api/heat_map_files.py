"""Heat maps as files, kept apart from the images so that they are never read as data."""

import io
import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
from PIL import Image

from common.errors import UserError
from common.files import write_atomically
from common.limits import cores
from common.modalities.image.pictures import Picture

log = logging.getLogger("fedlantern")

NAME_KEPT = 50  # characters, which at four bytes each still fit a file's name


def made_folder(named: Path | None, source: object, pictures: Iterable[Picture]) -> Path:
    """The one named, or else a new one: here if it can be, and otherwise a temporary one."""
    folders = {each.source.parent for each in pictures if isinstance(each.source, Path)}
    if isinstance(source, str | Path) and Path(source).is_dir():
        folders.add(Path(source))
    of_images = {folder.resolve() for folder in folders}

    def is_apart(folder: Path) -> bool:
        return of_images.isdisjoint([folder.resolve(), *folder.resolve().parents])

    if not named and is_apart(Path()) and os.access(".", os.W_OK):
        for number in count(1):
            with suppress(FileExistsError):
                (folder := Path(f"heat-maps-{number}")).mkdir()
                return folder
    if not is_apart(place := named or Path(tempfile.gettempdir())):
        raise UserError(
            f"Heat maps in {place} would lie among the images, and be read as data. Name another "
            "folder with --heat-maps (in Python, the argument `heat_maps`)."
        )
    if not named:
        return Path(tempfile.mkdtemp(prefix="heat-maps-"))
    try:
        named.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {named}: {error.strerror}.") from None
    return named


def write_heat_maps(draw: Callable[[int], Image.Image], names: pd.Index, folder: Path) -> list[str]:
    """Numbered, since two images' names may be the same once they are made safe."""
    digits = len(str(len(names)))

    def write(row: int, name: str) -> str:
        stem = name.rsplit(".", 1)[0] if names.name == "file" else ""
        safe = re.sub(r"\W+", "-", stem[-NAME_KEPT:]).strip("-") or "image"
        file = folder / f"{row + 1:0{digits}}-{safe}.heat.jpg"
        draw(row).save(content := io.BytesIO(), "jpeg", quality=90)
        write_atomically(file, content.getbuffer(), sync=False)
        return str(file)

    with ThreadPoolExecutor(cores()) as threads:
        files = list(threads.map(write, range(len(names)), names, buffersize=4 * cores()))
    log.info("Heat maps are in %s. Blue speaks for the class in `towards`, orange against.", folder)
    return files
