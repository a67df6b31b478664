"""Which files of a folder are images, and the class and the side of a split that each is in."""

import logging
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePath
from typing import NoReturn

from PIL import Image

from common.errors import UserError
from common.limits import MAX_ROWS
from common.modalities.image import dicom
from common.study.names import column_key, value_key

log = logging.getLogger("fedlantern.data")

# Pillow knows these, but cannot decode them, or would start another program to do so.
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_TO_CONVERT = (".heic", ".heif", ".nii", ".nii.gz")
_HIDDEN = re.compile(
    r"\..*|__macosx|thumbs\.db|desktop\.ini|@eadir|\$recycle\.bin|icon\r|dicomdir", re.I
)
_SIDE = re.compile(
    r"(.* )?((?P<train>train(ing)?)|(?P<test>test(ing)?)|(?P<val>val(id(ation)?)?|dev|eval))"
    r"( ?(set|data|images))?"
)
_NOT_A_CLASS = {"unlabelled", "unlabeled"}


@cache
def formats() -> dict[str, str]:
    """Pillow's name for the format of each suffix that is read."""
    known = Image.registered_extensions().items()
    return {suffix: name for suffix, name in known if name in Image.OPEN.keys() - _NOT_DECODED}


def is_named_as_image(file: PurePath) -> bool:
    return (suffix := file.suffix.lower()) in formats() or suffix in dicom.SUFFIXES


def is_image(file: Path) -> bool:
    return is_named_as_image(file) or dicom.is_scan(file)


def split_of(root: Path) -> dict[str, str]:
    """`train` or `test` for each subfolder that is a side of a split; empty if they are classes."""
    folders = [each for each in _subfolders(root) if each.casefold() not in _NOT_A_CLASS]
    matches = {name: _SIDE.fullmatch(column_key(name)) for name in folders}
    sides = {
        name: next(side for side, text in match.groupdict().items() if text)
        for name, match in matches.items()
        if match
    }
    # Beside `car` and `plane`, `train` is a class.
    if "train" not in sides.values() or (
        set(sides.values()) == {"train"} and len(folders) > len(sides)
    ):
        return {}
    labelled = {side for name, side in sides.items() if _subfolders(root / name)}
    if not labelled and set(sides.values()) == {"train"}:
        return {}
    scored = next((side for side in ("test", "val") if side in labelled), None)
    return {name: "test" if side == scored else "train" for name, side in sides.items()}


def labelled_files(root: Path, part: str) -> dict[Path, str | None]:
    """The class of each image of `part` (`train`, `test` or `all`), by its path from the root."""
    images = _images(root)
    if part == "all":
        return dict.fromkeys(images)
    split = split_of(root)
    sides: dict[str | None, dict[Path, str | None]] = {"train": {}, "test": {}, None: {}}
    for path in images:
        folders, side = path.parts[:-1], "train"
        if split and folders and folders[0].casefold() not in _NOT_A_CLASS:
            folders, side = folders[1:], split.get(folders[0], "")
        named = folders and folders[0].casefold() not in _NOT_A_CLASS
        sides[side or None][path] = folders[0] if named else None
    if part == "train":
        _notice_classes(root, split, sides["train"], sides["test"])
        if unsplit := list(sides[None]):
            log.warning(
                "Passed over %d images, such as %s, that lie beside the split. Move them into %s.",
                *(
                    len(unsplit),
                    root / unsplit[0],
                    next(n for n in split if split[n] == "train"),
                ),
            )
    if not sides[part]:
        raise UserError(f"The {part} folder of {root} holds no images.")
    return sides[part]


def _notice_classes(
    root: Path, split: dict[str, str], train: dict[Path, str | None], test: dict[Path, str | None]
) -> None:
    filled = {Path(*path.parts[: 1 + bool(split)]) for path in [*train, *test]}
    for side in split or [""]:
        for name in _subfolders(root / side):
            if Path(side, name) not in filled and name.casefold() not in _NOT_A_CLASS:
                log.warning("The class folder %s holds no images.", root / side / name)
    if test:
        log.warning(
            "%s is a split. The %d images in %s are not trained on; they score a simulation that "
            "is given this folder alone.",
            *(root, len(test), " and ".join(name for name in split if split[name] == "test")),
        )
    learned = {value_key(name) for name in set(train.values()) if name}
    for name in sorted(filter(None, set(test.values()))):
        if value_key(name) not in learned:
            log.warning("Only the test folder of %s has the class '%s'.", root, name)


def _images(root: Path) -> list[Path]:
    images, others = list[Path](), list[Path]()
    for path in sorted(_visible_files(root)):
        (images if is_named_as_image(path) or dicom.is_scan(root / path) else others).append(path)
    if unread := [path for path in others if path.name.lower().endswith(_TO_CONVERT)]:
        raise UserError(
            f"{len(unread)} images, such as {root / unread[0]}, are in a format that is not read. "
            "Convert them to PNG or TIFF."
        )
    if not 0 < len(images) <= MAX_ROWS:
        raise UserError(f"{root} holds {len(images):,} image files, not 1 to {MAX_ROWS:,}.")
    if others:
        log.warning(
            "Passed over %d files that are not images by their names, nor DICOM scans, such as %s.",
            *(len(others), root / others[0]),
        )
    return images


def _visible_files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> NoReturn:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.")

    for folder, subfolders, files in root.walk(on_error=refuse, follow_symlinks=True):
        inner = folder.relative_to(root)
        if folder.resolve() in {(root / parent).resolve() for parent in inner.parents}:
            subfolders.clear()  # a link back to a folder that is being read
            continue
        subfolders[:] = [name for name in subfolders if not _HIDDEN.fullmatch(name)]
        yield from (inner / name for name in files if not _HIDDEN.fullmatch(name))


def _subfolders(folder: Path) -> list[str]:
    return sorted(each.name for each in folder.glob("*/") if not _HIDDEN.fullmatch(each.name))
