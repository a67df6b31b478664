import io

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin
from pydicom import Dataset as Scan
from pydicom import uid

from common.errors import UserError
from common.modalities.image.pictures import opened, pages_of, read_images
from tests.common.modalities.image.test_dicom import write


def greys(source, at_most):
    [picture] = read_images(source)["image"]
    pages = list(pages_of(picture, None, at_most))
    with opened(picture) as first:
        np.testing.assert_array_equal(first, pages[0])
    return [page.convert("L").getpixel((0, 0)) for page in pages]


def stack(file, values, dtype=np.uint8, **options):
    first, *others = (Image.fromarray(np.full((8, 8), each, dtype)) for each in values)
    first.save(file, save_all=True, append_images=others, **options)
    return file


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_pages_are_evenly_spaced(tmp_path, suffix):
    file = stack(tmp_path / f"a.{suffix}", range(0, 70, 10))
    assert greys(file, 1) == [0]
    assert greys(file, 3) == [0, 30, 60]
    assert greys(file, 99) == [0, 10, 20, 30, 40, 50, 60]


def test_the_range_is_that_of_all_pages(tmp_path):
    values = [0, 819, 4_095]
    assert greys(stack(tmp_path / "a.tif", values, np.uint16), 3) == [0, 51, 255]
    frames = np.array(values, np.uint16)[:, None, None] * np.ones((8, 8), np.uint16)
    assert greys(write(tmp_path / "a.dcm", frames), 3) == [0, 51, 255]


def test_each_frame_of_an_enhanced_scan_has_its_own_window(tmp_path):
    groups = [Scan(), Scan()]
    for group, centre in zip(groups, (128, 178), strict=True):
        group.FrameVOILUTSequence = [window := Scan()]
        window.WindowCenter, window.WindowWidth = centre, 256
    frames = np.full((2, 8, 8), 100, np.uint16)
    file = write(tmp_path / "a.dcm", frames, PerFrameFunctionalGroupsSequence=groups)
    assert greys(file, 2) == [100, 50]


def test_thumbnails_and_previews_are_no_pages(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(content := io.BytesIO()) as file:
        for grey, reduced in (1, 1), (2, 0), (3, 1), (4, 2):
            Image.new("L", (8, 8), grey).save(file, "TIFF", tiffinfo={254: reduced})
            file.newFrame()
    (tmp_path / "a.tif").write_bytes(content.getvalue())
    assert greys(tmp_path / "a.tif", 9) == [2, 4]
    assert greys(stack(tmp_path / "a.jpg", [0, 255], format="MPO"), 9) == [0]
    assert greys(np.full((1, 8, 8), 255, np.uint8), 9) == [255]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stack_that_is_cut_short_is_named(tmp_path):
    file = stack(tmp_path / "a.tif", range(5))
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(UserError, match=r"a\.tif is not a readable image"):
        greys(file, 9)


def test_scans_without_a_suffix_are_read_and_their_index_and_reports_are_not(tmp_path, caplog):
    for name in "a/IM0001", "a/1.2.840.10":
        write(tmp_path / name)
    write(tmp_path / "a/SR0001", SOPClassUID=uid.BasicTextSRStorage)
    write(tmp_path / "DICOMDIR", SOPClassUID=uid.MediaStorageDirectoryStorage)
    assert list(read_images(tmp_path)["file"]) == ["a/1.2.840.10", "a/IM0001"]
    assert "SR0001" in caplog.text
    assert "DICOMDIR" not in caplog.text
