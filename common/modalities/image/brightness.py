"""Which pixel values are black and white, at any bit depth.

The range belongs to a whole folder or array, and then to the study, never to one image: stretching
each image alone would make a dark one and a bright one look the same.
"""

from collections.abc import Iterable

import numpy as np

from common.modalities.schema import Levels
from common.record import Array

BYTE, FRACTION = (0.0, 255.0), (0.0, 1.0)
UPPER_BYTE = (127.5, 65_407.5)  # of 16 bits
_PIXELS_SAMPLED = 10_000


def sample_of(image: Array) -> Array:
    # A step that 2 and 3 do not divide visits every channel.
    return np.asarray(image.flat[:: image.size // (6 * _PIXELS_SAMPLED) * 6 + 1])


def levels_used(images: Iterable[Array]) -> Levels:
    """A round range that holds the pixels, but for a few far out, such as hot pixels or a stamp."""
    values = np.concatenate(list(map(sample_of, images)), dtype=np.float64)
    values = values[np.isfinite(values)]
    lit = values[values != 0]  # a blank background may be nearly all of an image
    if not len(lit):
        return FRACTION
    low, high = np.quantile(lit, [0.005, 0.99], method="nearest")
    reach = 3 * ((high - low) or abs(high))
    near = values[(low - reach <= values) & (values <= high + reach)]
    low, high = float(near.min()), float(near.max())
    if low >= 0 and (low <= high * 0.75 or low == high):
        white = 2.0 ** np.ceil(np.log2(high))
        return 0.0, float(white - 1 if white >= 128 else white)
    step = 2.0 ** np.ceil(np.log2((high - low) or -low)) / 4
    return float(np.floor(low / step) * step), float(np.floor(high / step + 1) * step)


def fitting_levels(own: Levels, dtype: np.dtype, agreed: list[Levels]) -> Levels | None:
    """The narrowest of the study's ranges that holds these images, or else that nearly does."""
    if dtype == np.uint8:
        agreed = [each for each in agreed if within(each, BYTE) and each[1] >= 1]
    elif dtype.kind in "fb" and within(own, FRACTION):  # divided by their white already
        agreed = [each for each in agreed if each[1] < 127]
    fitting = (each for slack in (0, 1.1) for each in agreed if within(own, each, slack))
    return next(fitting, None)


def within(inner: Levels, outer: Levels, slack: float = 0) -> bool:
    margin = slack * (outer[1] - outer[0])
    return outer[0] - margin <= inner[0] and inner[1] <= outer[1] + margin


def as_bytes(values: Array, levels: Levels) -> Array:
    if values.dtype == np.uint8 and levels == BYTE:
        return values
    return np.asarray(np.rint(stretched(values, levels)).clip(0, 255), np.uint8)


def stretched(values: Array, levels: Levels) -> Array:
    """With black at 0 and white at 255, and neither rounded nor clipped."""
    black, white = levels
    return np.asarray(np.nan_to_num((values - black) * (255 / (white - black))))
