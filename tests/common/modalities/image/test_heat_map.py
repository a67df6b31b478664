import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy import sparse

from common.modalities.image.heat_map import by_region, heat_map, over_mean_image, over_picture
from common.modalities.image.pictures import Picture
from common.modalities.schema import ImageShape, NumberColumn, Schema

AGE = NumberColumn(kind="number", name="age", mean=50, scale=10, marks_missing=True)


def schema_of(side, **more):
    return Schema(label="y", classes=["a", "b"], image=ImageShape(channels=1, side=side), **more)


def test_the_grid_is_stretched_smoothly_over_a_picture_that_still_shows():
    grid = np.zeros((4, 4))
    grid[0, 3], grid[3, 0] = 0.002, -0.002
    dark, light = (
        np.asarray(heat_map(Image.new("L", (320, 160), grey), grid), int) for grey in (0, 200)
    )
    assert dark.shape == (160, 320, 3)
    assert dark[20, 280] == pytest.approx([0, 81, 166], abs=3)  # 0.65 of blue
    assert dark[140, 40] == pytest.approx([166, 75, 0], abs=3)
    assert light[20, 40].tolist() == [200, 200, 200]
    assert (light - dark).min() >= 69  # 0.35 of 200
    assert np.abs(np.diff(dark, axis=1)).max() <= 4


@pytest.mark.parametrize(
    ("size", "drawn"), [((28, 14), (224, 112)), ((1000, 2000), (192, 384)), ((5000, 1), (384, 1))]
)
def test_any_size_keeps_its_aspect_and_an_empty_grid_has_no_colour(size, drawn):
    result = heat_map(Image.new("RGB", size, "red"), np.zeros((7, 7)))
    assert (result.size, result.getcolors()[0][1]) == (drawn, (76, 76, 76))


def test_a_photograph_is_drawn_upright_as_the_model_saw_it(tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (1600, 800)).save(tmp_path / "a.jpg", exif=exif)
    assert over_picture(Picture(tmp_path / "a.jpg"), np.ones(4), schema_of(2)).size == (192, 384)


def test_columns_before_the_grid_are_no_part_of_the_picture():
    schema = schema_of(2, columns=[AGE], centres=[9, 9, 0.5, 0, 0, 0])
    drawn = over_mean_image(np.array([-100, 0, 0, 0, 1]), schema)
    assert drawn.getpixel((0, 223)) == (0, 0, 0)
    assert min(drawn.getpixel((0, 0))) == 255
    assert drawn.getpixel((223, 223)) == pytest.approx((0, 81, 166), abs=2)


def test_regions_share_the_patches_on_their_borders():
    row = np.zeros((1, 17))
    row[0, [0, 1 + 2, 1 + 15]] = 5, 9, -2  # age; row 0, column 2; the last corner
    found, names = by_region(sparse.csr_array(row), schema_of(4, columns=[AGE]))
    amounts = {name: each for name, each in zip(names, found.toarray()[0], strict=True) if each}
    assert amounts == pytest.approx({"age": 5, "top": 6, "top right": 3, "bottom right": -2})
