"""Images, from a folder or an `.npz`, as a table with one `image` cell a row."""

import logging
import struct
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TypeGuard

import numpy as np
import pandas as pd
from PIL import Image, ImageFile, ImageOps, ImageSequence, TiffImagePlugin

from common.data.row_keys import digest
from common.errors import UserError
from common.limits import MAX_FILE_BYTES, MAX_IMAGE_PIXELS
from common.modalities.image import brightness, dicom
from common.modalities.image.folders import formats, is_image, labelled_files
from common.modalities.schema import ImageShape, Levels
from common.record import Array

log = logging.getLogger("fedlantern.data")

_IMAGES_SAMPLED, _PAGES_SAMPLED = 100, 9
_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101  # a TIFF tag, and two of its bits
# Pillow raises the last four for a later page that is damaged.
_FAULTS = (
    OSError,
    SyntaxError,
    ValueError,
    Image.DecompressionBombError,
    EOFError,
    TypeError,
    LookupError,
    struct.error,
)
_OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B"}


@dataclass(frozen=True, slots=True, eq=False)
class Picture:
    source: Path | Array  # a file, or [height, width] or [height, width, channels]
    levels: Levels | None = None  # that its folder or array uses; None for a file of 8 bits
    customary: Levels | None = None  # 0 to 1 or 0 to 255, for an array that lies within either
    listed: str = ""  # where a manifest names it, to begin a message with

    def fitting_levels(self, shape: ImageShape) -> Levels | None:
        dtype = np.dtype(np.uint16) if isinstance(self.source, Path) else self.source.dtype
        return self.levels and brightness.fitting_levels(self.levels, dtype, shape.levels or [])

    def is_on_another_scale(self, shape: ImageShape) -> bool:
        """So that it is read for its own source's range, which may not be the study's."""
        if shape.levels is None or self.customary or not self.levels:
            return False
        return not self.fitting_levels(shape)

    def levels_under(self, shape: ImageShape | None) -> Levels:
        assert self.levels
        if shape is None:
            return self.levels
        if shape.levels is None and isinstance(self.source, Path):
            return brightness.UPPER_BYTE
        return self.fitting_levels(shape) or self.customary or self.levels


def holds_images(source: object) -> TypeGuard[Path | Array]:
    if isinstance(source, Path):
        return source.is_dir() or is_image(source) or source.suffix.lower() == ".npz"
    return isinstance(source, np.ndarray)


def read_images(source: Path | Array, part: str = "train") -> pd.DataFrame:
    """The columns `image` and `label`, for a folder `file`, and for DICOM files `patient`.

    `part` is `train` or `test`, or for a folder `all`, which leaves the labels empty.
    """
    if isinstance(source, np.ndarray):
        return _from_arrays("The array", source, None)
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    if source.is_dir():
        return _from_files(source, labelled_files(source, part))
    if source.suffix.lower() != ".npz":
        return _from_files(source.parent, {Path(source.name): None})
    with archive(source) as arrays:
        if f"x_{part}" not in arrays:
            raise UserError(f"{source} has no array 'x_{part}'. It has {arrays.files}.")
        return _from_arrays(str(source), arrays[f"x_{part}"], arrays.get(f"y_{part}"))


@contextmanager
def archive(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            assert arrays.zip
            if sum(member.file_size for member in arrays.zip.infolist()) > MAX_FILE_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_FILE_BYTES:,} bytes.")
            yield arrays
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not a readable .npz file: {error}.") from None


def _from_files(root: Path, labels: dict[Path, str | None]) -> pd.DataFrame:
    found, patients = examined([Picture(root / path) for path in labels])
    images = pd.DataFrame(
        {
            "image": found,
            "file": [path.as_posix() for path in labels],
            "label": pd.Series(list(labels.values()), dtype="str"),
        }
    )
    return images.assign(patient=patients) if patients.notna().any() else images


def examined(files: list[Picture]) -> tuple[list[Picture], pd.Series]:
    """With the range that the deep ones use together. And the patient of each DICOM file."""
    deep, paged, patients = [], [], []
    for file in files:
        with _stored_pages(file, _PAGES_SAMPLED) as pages:
            first = next(pages)
            paged += [file] * (first.info["frames"] > 1)
            patients.append(first.info.get("patient") if first.format is None else None)
            if _is_deep(first) or (first.format == "TIFF" and any(map(_is_deep, pages))):
                deep.append(file)
    if paged:
        log.warning(
            '%d files, such as %s, hold several pages. With `encoder = "none"`, only the first is '
            "read.",
            *(len(paged), paged[0].source),
        )
    if deep:
        levels = brightness.levels_used(
            map(_deep_sample, deep[:: len(deep) // _IMAGES_SAMPLED + 1])
        )
        ranged = {file: replace(file, levels=levels) for file in deep}
        files = [ranged.get(file, file) for file in files]
    return files, pd.Series(patients, dtype="str")


def _from_arrays(name: str, pixels: Array, labels: Array | None) -> pd.DataFrame:
    if pixels.ndim == 4 and pixels.shape[1] in (1, 3) and pixels.shape[3] > 4:
        pixels = pixels.transpose(0, 2, 3, 1)
    if pixels.ndim == 4 and pixels.shape[3] == 1:
        pixels = pixels[..., 0]
    is_colour = pixels.ndim == 4 and pixels.shape[3] in (3, 4)
    if not (pixels.size and (pixels.ndim == 3 or is_colour) and pixels.dtype.kind in "buif"):
        raise UserError(f"{name}: images must be [rows, height, width(, 3)], not {pixels.shape}.")
    extremes = float(pixels.min()), float(pixels.max())
    if not np.isfinite(extremes).all():
        raise UserError(f"{name} has pixels that are NaN or infinite. Give them a value.")
    if labels is not None and labels.size != len(pixels):
        raise UserError(f"{name} has {len(pixels):,} images but labels of shape {labels.shape}.")
    ranges = [brightness.FRACTION] * (pixels.dtype != np.uint8) + [brightness.BYTE]
    customary = next((each for each in ranges if brightness.within(extremes, each)), None)
    sample = pixels[:: len(pixels) // _IMAGES_SAMPLED + 1]
    levels = brightness.levels_used(sample[..., :3] if is_colour else sample)
    if customary and levels[1] - levels[0] > customary[1] / 4:
        levels = customary
    pictures = [Picture(each, levels, customary) for each in pixels]
    names = pd.Series([None] * len(pixels) if labels is None else labels.ravel()).astype("str")
    return pd.DataFrame({"image": pictures, "label": names.replace("", None)})


@contextmanager
def _stored_pages(picture: Picture, at_most: int) -> Iterator[Iterator[Image.Image]]:
    """Evenly spaced from the first, and not yet decoded. Each lasts until the next is taken."""
    file = picture.source
    assert isinstance(file, Path)

    def spaced(pages: Sequence[int]) -> list[int]:
        count = min(at_most, len(pages))
        return [pages[round(at * (len(pages) - 1) / max(count - 1, 1))] for at in range(count)]

    def turned(image: Image.Image) -> Iterator[Image.Image]:
        for page in spaced(pages := _page_numbers(image)):
            image.seek(page)
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise UserError(f"{file} has more than {MAX_IMAGE_PIXELS:,} pixels.")
            image.info["frames"] = len(pages)
            yield image

    try:
        if file.suffix.lower() in formats():
            with Image.open(file, formats=_decoders()) as image:
                yield turned(image)
        else:
            yield dicom.read_frames(file, spaced)
    except UserError as error:
        raise UserError(f"{picture.listed}{error}") from None
    except FileNotFoundError:
        raise UserError(f"{picture.listed}{file} does not exist.") from None
    except _FAULTS as error:
        raise UserError(f"{picture.listed}{file} is not a readable image: {error}.") from None


@cache
def _decoders() -> list[str]:
    return ["PNG", "JPEG", *sorted(set(formats().values()))]


def _page_numbers(image: Image.Image) -> Sequence[int]:
    # A camera's second frame is a preview of the first, and Photoshop's frames are layers.
    if image.format in ("MPO", "PSD") or not getattr(image, "is_animated", False):
        return [image.tell()]
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return range(getattr(image, "n_frames", 1))
    pages = ImageSequence.Iterator(image)
    return [
        at
        for at, _ in enumerate(pages)
        if not image.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK
    ] or [0]


def _is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF" or _has_deep_colour(image)


def _has_deep_colour(image: Image.Image) -> bool:
    tiles = image.tile if isinstance(image, ImageFile.ImageFile) else []
    layout = _layout(tiles[0].args) if tiles else ""
    return layout.startswith("RGB") and layout[-3:] in _OTHER_BYTE


def _layout(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _deep_values(file: Path, page: Image.Image) -> Array:
    """Upright. Of 16-bit colour Pillow gives one byte, so the other takes a second decoding."""
    is_colour = _has_deep_colour(page)
    values = np.asarray(ImageOps.exif_transpose(page))
    if not is_colour:
        return values
    with Image.open(file, formats=[str(page.format)]) as image:
        image.seek(page.tell())
        for at, tile in enumerate(image.tile):
            layout = _layout(tile.args)
            other = layout[:-3] + _OTHER_BYTE[layout[-3:]]
            arguments = (other, *tile.args[1:]) if isinstance(tile.args, tuple) else other
            image.tile[at] = tile._replace(args=arguments)
        lower = np.asarray(ImageOps.exif_transpose(image))
    return np.asarray(values.astype(np.uint16) << 8 | lower)


def _deep_sample(picture: Picture) -> Array:
    """Some of the pixels of some of a file's pages."""
    assert isinstance(picture.source, Path)
    with _stored_pages(picture, _PAGES_SAMPLED) as pages:
        values = (_deep_values(picture.source, page) for page in pages if _is_deep(page))
        return np.concatenate(
            [brightness.sample_of(np.atleast_3d(each)[..., :3]) for each in values]
        )


def _in_bytes(page: Image.Image, picture: Picture, shape: ImageShape | None) -> Image.Image:
    if not (isinstance(picture.source, Path) and picture.levels and _is_deep(page)):
        return page
    values = np.atleast_3d(_deep_values(picture.source, page))
    colours = brightness.as_bytes(values[..., :3], picture.levels_under(shape))
    pixels = np.dstack([colours, brightness.as_bytes(values[..., 3:], brightness.UPPER_BYTE)])
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


@contextmanager
def opened(picture: Picture, shape: ImageShape | None = None) -> Iterator[Image.Image]:
    """In 8 bits, on the study's range if `shape` is given, and otherwise on its own source's."""
    if isinstance(picture.source, Path):
        with _stored_pages(picture, 1) as pages:
            yield _in_bytes(next(pages), picture, shape)
    else:
        yield Image.fromarray(brightness.as_bytes(picture.source, picture.levels_under(shape)))


def at_full_depth(picture: Picture, shape: ImageShape | None) -> Array | None:
    """What `opened` gives before it is rounded and clipped, for a grey picture of over 8 bits."""
    source = picture.source
    if isinstance(source, np.ndarray):
        is_deep = source.ndim == 2 and source.dtype != np.uint8
        return brightness.stretched(source, picture.levels_under(shape)) if is_deep else None
    with _stored_pages(picture, 1) as pages:
        page = next(pages)
        if picture.levels and page.mode[0] in "IF":
            return brightness.stretched(_deep_values(source, page), picture.levels_under(shape))
        if page.format is None and page.mode == "L":  # a DICOM file with a window
            return np.asarray(next(dicom.read_frames(source, lambda _: [0], brightness.stretched)))
    return None


def pages_of(
    picture: Picture, shape: ImageShape | None, at_most: int, side: int | None = None
) -> Iterator[Image.Image]:
    """Evenly spaced from the first to the last, each as `opened` gives the first, and decoded.

    If no more than `side` pixels a side are needed, a large JPEG is decoded smaller, and faster.
    """
    if isinstance(picture.source, np.ndarray):
        with opened(picture, shape) as image:
            yield image
        return
    with _stored_pages(picture, at_most) as pages:
        for page in pages:
            page.draft(None, (side, side) if side else None)
            yield _in_bytes(page, picture, shape).copy()


def as_seen(image: Image.Image, mode: str) -> Image.Image:
    """Upright, and with white behind whatever is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def pixels_of(picture: Picture, shape: ImageShape) -> Array:
    """uint8 [side, side, channels]."""
    size, source = (shape.side, shape.side), picture.source
    if isinstance(source, np.ndarray) and np.atleast_3d(source).shape == (*size, shape.channels):
        return np.atleast_3d(brightness.as_bytes(source, picture.levels_under(shape)))
    with opened(picture, shape) as image:
        image.draft(None, (2 * shape.side, 2 * shape.side))
        scaled = as_seen(image, "L" if shape.channels == 1 else "RGB").resize(size)
        return np.atleast_3d(np.asarray(scaled))


def content_of(picture: Picture) -> bytes:
    """What the image's row key is made from."""
    if isinstance(picture.source, Path):
        return picture.source.read_bytes()
    if picture.customary:
        return brightness.as_bytes(picture.source, picture.customary).tobytes()
    return picture.source.tobytes()


def digests_of(pictures: Iterable[Picture]) -> Array:
    return np.fromiter((digest(content_of(each)) for each in pictures), np.uint64)
