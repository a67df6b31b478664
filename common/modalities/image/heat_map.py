"""The last features of an image, a square grid stretched over the picture, drawn and in words."""

import math

import numpy as np
from PIL import Image, ImageOps
from scipy import sparse

from common.modalities.image.pictures import Picture, as_seen, opened
from common.modalities.schema import Schema
from common.record import Array

SMALLEST_SIDE, LARGEST_SIDE = 224, 384
FOR, AGAINST = (0, 125, 255), (255, 115, 0)  # blue and orange, which the colour-blind tell apart
OPACITY = 0.65  # at the strongest place
REGIONS = [
    *("top left", "top", "top right"),
    *("left", "centre", "right"),
    *("bottom left", "bottom", "bottom right"),
]

_ZERO = 127  # in the palette, which runs from the strongest against to the strongest for
_PALETTE = bytes(
    channel
    for step in range(-_ZERO, _ZERO + 1)
    for channel in (*(FOR if step > 0 else AGAINST), round(255 * OPACITY * abs(step) / _ZERO))
)


def heat_map(picture: Image.Image, grid: Array, largest_side: int = LARGEST_SIDE) -> Image.Image:
    """A signed grid over the picture, which turns grey so that every colour is the grid's."""
    scale = np.clip(max(picture.size), SMALLEST_SIDE, largest_side) / max(picture.size)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    drawn = picture.convert("L").resize(size, Image.Resampling.BILINEAR).convert("RGB")
    steps = np.rint(_ZERO * (1 + grid / (np.abs(grid).max() or 1))).astype(np.uint8)
    # A cubic would overshoot, and draw a rim of the opposite colour.
    colours = Image.fromarray(steps).resize(size, Image.Resampling.BILINEAR)
    colours.putpalette(_PALETTE, "RGBA")
    layer = colours.convert("RGBA")
    drawn.paste(layer, mask=layer)
    return drawn


def over_picture(
    picture: Picture, by_feature: Array, schema: Schema, largest_side: int = LARGEST_SIDE
) -> Image.Image:
    with opened(picture, schema.image) as image:
        image.draft("L", (largest_side, largest_side))
        return heat_map(as_seen(image, "L"), _grid(by_feature, schema), largest_side)


def over_mean_image(by_feature: Array, schema: Schema) -> Image.Image:
    """For what is true of no one picture. A mean is dim, so its contrast is stretched."""
    mean = np.rint(255 * _grid(np.array(schema.centres), schema).clip(0, 1)).astype(np.uint8)
    return heat_map(ImageOps.autocontrast(Image.fromarray(mean)), _grid(by_feature, schema))


def before_grid(schema: Schema) -> slice:
    """The features that are no part of a picture: all of them, where there is none."""
    return slice(len(schema.features.names) - (schema.features.grid or 0) ** 2)


def by_region(found: sparse.csr_array, schema: Schema) -> tuple[sparse.csr_array, list[str]]:
    """[rows, features] and their names, with the grid summed into `REGIONS`."""
    names = schema.features.names[before_grid(schema)]
    if not (side := schema.features.grid):
        return found, names
    across = math.isqrt(len(REGIONS))
    # [side, across]: a patch on the border of two regions is shared between them by area.
    shares = np.eye(across).repeat(side, axis=0).reshape(side, across, across).mean(axis=1)
    grouping = sparse.block_diag([sparse.eye_array(len(names)), np.kron(shares, shares)])
    return sparse.csr_array(found @ grouping), names + REGIONS


def _grid(values: Array, schema: Schema) -> Array:
    side = schema.features.grid
    assert side
    return values[-side * side :].reshape(side, side)
