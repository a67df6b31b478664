"""What a site says of its images, and the shape that all sites then agree on."""

import statistics
from typing import Any

import numpy as np

from common.data.dataset import Dataset
from common.modalities.image.pictures import as_seen, opened
from common.modalities.profile import ImageProfile, NameFilter, Profile
from common.modalities.schema import ImageShape
from common.modalities.table import profile as columns
from common.study import Study
from common.study.privacy import PrivacySettings

IMAGES_SAMPLED = 200
LARGEST_DEFAULT_SIDE = 64
ENCODER_SIDE = 140
ENLARGED = 3  # times its side at most, at which an encoder reads a small image


def describe(data: Dataset, privacy: PrivacySettings, names: NameFilter) -> dict[str, Any]:
    sides, colour = [], False
    for picture in data["image"].iloc[:IMAGES_SAMPLED]:
        with opened(picture) as image:
            sides.append(max(image.size))
            image.thumbnail((16, 16))
            colour |= bool(np.ptp(np.asarray(as_seen(image, "RGB")), axis=2).max() > 8)
    levels = next((picture.levels for picture in data["image"] if picture.levels), None)
    own = ImageProfile(median_side=int(np.median(sides)), colour=colour, levels=levels)
    return columns.describe(data, privacy, names) | {"image": own}


def agree(study: Study, sites: list[Profile]) -> dict[str, Any]:
    images = [site.image for site in sites if site.image]
    if 2 * len(images) <= len(sites):
        return {}
    own_side = statistics.median_low(image.median_side for image in images)
    shape = ImageShape(
        channels=3 if any(image.colour for image in images) else 1,
        side=study.image_size or min(max(own_side, 8), LARGEST_DEFAULT_SIDE),
        levels=_levels([image.levels for image in images if image.levels]),
        encoder_side=max(study.image_size or 0, min(ENLARGED * own_side, ENCODER_SIDE)),
    )
    return {"image": shape}


def _levels(ranges: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Sites share a range unless theirs are as far apart as 10 and 12 bits."""
    agreed: list[tuple[float, float]] = []
    for black, white in sorted(set(ranges), key=lambda each: (each[0] - each[1], each)):
        if agreed and 3 * (white - black) > agreed[0][1] - agreed[0][0]:
            agreed[0] = min(black, agreed[0][0]), max(white, agreed[0][1])
        elif white > black:
            agreed.insert(0, (black, white))
    return agreed
