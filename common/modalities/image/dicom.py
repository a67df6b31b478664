"""DICOM files, as a viewer would first show them. No tag is kept but whose scan it is."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from common.errors import UserError
from common.limits import MAX_IMAGE_PIXELS
from common.modalities.image.brightness import as_bytes
from common.modalities.schema import Levels
from common.record import Array

SUFFIXES = {".dcm", ".dicom"}

type Window = Callable[[Array, Levels], Array]


def is_scan(file: Path) -> bool:
    """By its content, for scanners give no suffix. Their reports and indexes are no scans."""
    if not file.is_file():
        return False
    try:
        with file.open("rb") as content:
            if content.read(132)[128:] != b"DICM":
                return False
    except OSError:
        return False
    from pydicom.filereader import read_file_meta_info

    with suppress(ValueError), _reading():
        kind = read_file_meta_info(file).MediaStorageSOPClassUID
        return "Image" in kind.name or not kind.keyword
    return True  # and damaged, which reading it will say


def read_frames(
    file: Path, chosen: Callable[[Sequence[int]], list[int]], window: Window = as_bytes
) -> Iterator[Image.Image]:
    """Through `window` if the file gives one, or else in its rescaled units."""
    from pydicom import dcmread, pixels

    with _reading():
        scan = dcmread(file)
        if scan.Rows * scan.Columns > MAX_IMAGE_PIXELS:
            raise UserError(f"{file} has more than {MAX_IMAGE_PIXELS:,} pixels.")
        frames = max(int(scan.get("NumberOfFrames") or 1), 1)
        facts = {"patient": scan.get("PatientID") or None, "frames": frames}
    for frame in chosen(range(frames)):
        with _reading():
            stored = pixels.pixel_array(scan, index=frame)
            if scan.PhotometricInterpretation == "PALETTE COLOR":
                stored = pixels.apply_color_lut(stored, scan)
            _adopt_tags_of(frame, scan)
            shown = _colour(stored) if stored.ndim == 3 else _grey(stored, scan, window)
            image = Image.fromarray(shown)
        image.info.update(facts.items())
        yield image


@contextmanager
def _reading() -> Iterator[None]:
    from pydicom.errors import InvalidDicomError

    try:
        with warnings.catch_warnings(action="ignore"):  # of tags that break the standard
            yield
    except (InvalidDicomError, AttributeError, RuntimeError, EOFError, StopIteration) as error:
        raise ValueError(str(error).partition("\n")[0].rstrip(".:")) from None


def _adopt_tags_of(frame: int, scan: Any) -> None:
    """An enhanced file keeps the rescale and the window with its frames, for all or for each."""
    own = scan.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for group in [*scan.get("SharedFunctionalGroupsSequence", []), *own]:
        for name in "PixelValueTransformationSequence", "FrameVOILUTSequence":
            for tags in group.get(name, [])[:1]:
                scan.update(tags)


def _colour(stored: Array) -> Array:
    return stored if stored.dtype == np.uint8 else (stored >> 8).astype(np.uint8)


def _grey(stored: Array, scan: Any, window: Window) -> Array:
    from pydicom import pixels

    values = pixels.apply_modality_lut(stored, scan).astype(np.float32)
    is_inverted = scan.PhotometricInterpretation == "MONOCHROME1"
    if scan.get("WindowCenter") is not None and scan.get("WindowWidth"):
        centre, width = (float(np.ravel(each)[0]) for each in (scan.WindowCenter, scan.WindowWidth))
        shown = window(values, (centre - width / 2, centre + max(width - 2, 0) / 2))
        return np.asarray(255 - shown) if is_inverted else shown
    if is_inverted:
        white = pixels.apply_modality_lut(np.array([2**scan.BitsStored - 1]), scan)
        values = np.float32(white[0]) - values
    return np.asarray(values)
