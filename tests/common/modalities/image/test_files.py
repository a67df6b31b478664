import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from common.errors import UserError
from common.modalities import has_test_part
from common.modalities.image.pictures import content_of, pixels_of, read_images
from common.modalities.image.profile import _levels
from common.modalities.schema import ImageShape

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def shape_of(*sources, channels=1):
    own = [each.levels for source in sources for each in read_images(source)["image"]]
    return ImageShape(channels=channels, side=16, levels=_levels(list(filter(None, own))))


def seen(source, shape):
    return np.array([pixels_of(each, shape) for each in read_images(source)["image"]]).squeeze()


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(folder / name)


def labels(folder, part="train"):
    table = read_images(folder, part)
    return dict(zip(table["file"], table["label"].fillna(""), strict=True))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_a_dark_image_stays_dark_among_others_and_alone(tmp_path, bits, suffix):
    for name, share in ("bright", 1), ("dark", 0.125):
        pixels = np.rint(RAMP * share * (2**bits - 1)).astype(np.uint16)
        Image.fromarray(pixels).save(tmp_path / f"{name}.{suffix}")
    Image.fromarray(np.rint(RAMP * 255).astype(np.uint8)).save(tmp_path / "eight bits.png")
    together = seen(tmp_path, shape := shape_of(tmp_path))
    np.testing.assert_allclose(together, [RAMP * 255, RAMP * 255 / 8, RAMP * 255], atol=1)
    np.testing.assert_array_equal(seen(tmp_path / f"dark.{suffix}", shape), together[1])


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        (0, 16, "u1"),
        (0, 4095, "u2"),
        (31_744, 35_839, "u2"),
        (-1024, 3071, "i2"),
        (0, 1, "f4"),
        (0, 0.01, "f4"),
        (-1, 1, "f4"),
        (0, 1023, "f8"),
    ],
)
def test_an_array_is_read_for_the_range_that_it_uses(black, white, dtype):
    pixels = (black + np.array([RAMP, RAMP / 8]) * (white - black)).astype(dtype)
    bright, dark = seen(pixels, shape := shape_of(pixels)).astype(float)
    assert np.ptp(bright) > 150
    assert np.ptp(dark) == pytest.approx(np.ptp(bright) / 8, abs=2)
    np.testing.assert_array_equal(seen(pixels[1:], shape), dark)


def test_a_hot_pixel_darkens_nothing():
    pixels = np.array([RAMP * 1023] * 3, np.uint16)
    pixels[:, 0, 0] = 65_535
    assert shape_of(pixels).levels == [(0, 1023)]


def test_sites_share_a_range_unless_their_depths_differ():
    ten, dim, twelve = (np.array([RAMP * white], np.uint16) for white in (1023, 2000, 4095))
    assert seen(dim, shape_of(dim, twelve)).max() == 125
    assert [seen(each, shape_of(ten, dim, twelve)).max() for each in (ten, twelve)] == [255, 255]


def test_bytes_and_fractions_stand_for_each_other_and_have_the_same_key():
    forms = [np.array([RAMP]), np.array([RAMP * 255]), np.rint([RAMP * 255]).astype(np.uint8)]
    for given in forms:
        assert content_of(read_images(given)["image"][0]) == forms[2].tobytes()
        for trained in forms:
            np.testing.assert_array_equal(seen(given, shape_of(trained)), forms[2][0])


def test_ten_bits_of_colour(tmp_path):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    colours = np.dstack([RAMP, RAMP.T, 1 - RAMP])
    rows = b"".join(b"\0" + row.tobytes() for row in (colours * 1023).astype(">u2"))
    header = b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(rows), b"IEND"])
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    np.testing.assert_allclose(
        seen(tmp_path, shape_of(tmp_path, channels=3)), colours * 255, atol=1
    )


def test_a_model_without_a_range_reads_the_upper_byte(tmp_path):
    pixels = np.arange(256, dtype=np.uint16).reshape(16, 16) * 5
    Image.fromarray(pixels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(seen(tmp_path, ImageShape(channels=1, side=16)), pixels >> 8)


def test_transparency_and_rotation_are_read_as_seen(tmp_path):
    file = tmp_path / "a.png"
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(file)
    assert (seen(file, shape_of(file)) == 255).all()
    ramp, upside_down = np.arange(256).reshape(16, 16), Image.Exif()
    upside_down[0x0112] = 3
    for dtype in np.uint8, np.uint16:
        Image.fromarray(ramp.astype(dtype)).save(file, exif=upside_down)
        np.testing.assert_array_equal(seen(file, shape_of(file)), ramp[::-1, ::-1])


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        (["Training"], ["Testing"]),
        (["TRAIN", "val"], ["test"]),
        (["train"], ["Validation"]),
        (["training_set"], ["test_set"]),
        (["train"], []),
    ],
)
def test_folders_of_a_split(tmp_path, trained, scored):
    write(tmp_path, *(f"{side}/a/1.png" for side in trained + scored), "unlabelled/1.png")
    pool = {"unlabelled/1.png": ""}
    assert labels(tmp_path) == {f"{side}/a/1.png": "a" for side in trained} | pool
    assert has_test_part(tmp_path) == bool(scored)
    assert not scored or labels(tmp_path, "test") == {f"{scored[0]}/a/1.png": "a"}


@pytest.mark.parametrize("classes", [["car", "train"], ["control", "test"], ["invalid", "valid"]])
def test_classes_that_only_sound_like_a_split(tmp_path, classes):
    write(tmp_path, *(f"{name}/day 1/1.png" for name in classes))
    assert list(labels(tmp_path).values()) == classes


def test_hidden_files_are_passed_over_and_links_and_other_formats_are_read(tmp_path, caplog):
    root, files = tmp_path / "images", ["a/1.bmp", "a/2.gif", "a/3.webp", "a/4.TIFF"]
    write(root, *files, ".thumbnails/1.gif", "__MACOSX/a/1.png", "a/._1.png", "../far/1.png")
    (root / "a/Thumbs.db").touch()
    (root / "b").symlink_to(tmp_path / "far")
    (root / "a/loop").symlink_to(root)
    assert labels(root) == dict.fromkeys(files, "a") | {"b/1.png": "b"}
    assert not caplog.text


def test_nothing_is_passed_over_silently(tmp_path, caplog):
    write(tmp_path, "train/a/1.png", "test/a/1.png", "test/new/1.png", "extra/1.png")
    (tmp_path / "train/empty").mkdir()
    (tmp_path / "train/a/no suffix").touch()
    frames = [Image.new("L", (4, 4), grey) for grey in (0, 9)]
    frames[0].save(tmp_path / "train/a/stack.tif", append_images=frames[1:])
    read_images(tmp_path)
    for said in "no suffix", "empty holds no", "the class 'new'", "extra/1.png", "stack.tif":
        assert said in caplog.text
    (tmp_path / "train/a/scan.nii").touch()
    with pytest.raises(UserError, match=r"scan\.nii.*Convert"):
        read_images(tmp_path)
