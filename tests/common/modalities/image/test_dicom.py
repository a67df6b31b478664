from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import Dataset as Scan
from pydicom import uid
from pydicom.dataset import FileMetaDataset

import fedlantern
from client_app.simulation.sites import readable_site_data, simulated_sites
from common.errors import UserError
from common.modalities.image.pictures import pixels_of, read_images
from common.modalities.schema import ImageShape
from common.protocol import wire
from tests.support import run_sites, small_study, squares, tampered

STORED = np.arange(256, dtype=np.uint16).reshape(16, 16) * 16


def write(file, stored=STORED, kind="MONOCHROME2", compression=None, **tags):
    scan = Scan()
    scan.file_meta = FileMetaDataset()
    scan.SOPClassUID = uid.CTImageStorage
    scan.set_pixel_data(stored, kind, 12)
    scan.update(tags)
    if compression:
        scan.compress(compression)
    file.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(file, enforce_file_format=True)
    return file


def shown(file):
    return pixels_of(
        read_images(file)["image"][0], ImageShape(channels=1, side=16, levels=[(0, 4_095)])
    )[..., 0]


@pytest.mark.parametrize("compression", [None, uid.RLELossless])
@pytest.mark.parametrize("kind", ["MONOCHROME2", "MONOCHROME1"])
def test_the_rescale_and_the_window_are_the_standards(tmp_path, kind, compression):
    tags = {
        "RescaleSlope": 0.5,
        "RescaleIntercept": -1_000,
        "WindowCenter": [40, 0],
        "WindowWidth": [400, 9],
    }
    units = STORED * 0.5 - 1_000
    expected = 255 * np.clip((units - 39.5) / 399 + 0.5, 0, 1)  # PS3.3, C.11.2.1.2
    found = shown(write(tmp_path / "a.DCM", kind=kind, compression=compression, **tags))
    np.testing.assert_allclose(255 - found if kind == "MONOCHROME1" else found, expected, atol=0.51)


def test_without_a_window_the_range_is_that_of_the_pixels(tmp_path):
    np.testing.assert_allclose(shown(write(tmp_path / "a.dcm")), STORED / 4_095 * 255, atol=0.51)
    inverted = shown(write(tmp_path / "b.dcm", kind="MONOCHROME1"))
    np.testing.assert_allclose(inverted, 255 - STORED / 4_095 * 255, atol=0.51)


@pytest.mark.parametrize(
    "name", ["MR_small_jp2klossless", "MR_small_jpeg_ls_lossless", "MR_small_RLE"]
)
def test_a_compressed_file_is_read_as_its_original(name):
    folder = Path(pydicom.__file__).parent / "data/test_files"
    np.testing.assert_array_equal(shown(folder / f"{name}.dcm"), shown(folder / "MR_small.dcm"))


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "a.dcm").write_bytes(write(tmp_path / "a.dcm").read_bytes()[:300])
    with pytest.raises(UserError, match=r"a\.dcm is not a readable image"):
        read_images(tmp_path)


def test_a_patient_stays_on_one_side_and_no_tag_leaves(tmp_path):
    for number, (pixels, side) in enumerate(zip(*squares(160, 16), strict=True)):
        tags = {"PatientID": f"MARKER{number // 4}", "PatientName": "MARKER^Name"}
        write(tmp_path / "scans" / side / f"{number}.dcm", pixels.astype(np.uint16) * 16, **tags)
    study = small_study(label=None, sites=2, threads=1, data=tmp_path / "scans")
    sites, sent = simulated_sites(study, tmp_path / "run"), []
    for own in readable_site_data(sites):
        assert set(own.training["group"]).isdisjoint(own.held_out["group"])
    handlers = [
        tampered(site.handle, lambda _, reply: sent.append(wire.encode(reply))) for site in sites
    ]
    assert run_sites(handlers, study, tmp_path / "run")["accuracy"].iloc[-1] > 0.9
    assert b"MARKER" not in b"".join(sent)
    assert fedlantern.load(tmp_path / "run").predict(tmp_path / "scans/left").mode()[0] == "left"
