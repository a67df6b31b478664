"""An image, for a labeller."""

import base64
import io
from pathlib import Path

from PIL import Image

from common.data.dataset import Dataset
from common.modalities.image.pictures import Picture, as_seen, opened
from common.modalities.protocol import Shown
from common.modalities.schema import ImageShape, Schema
from common.modalities.table.display import cell_text

LARGEST_SIDE_SHOWN = 1_024
LOSSLESS_PIXELS = 256 * 256


def show(row: Dataset, schema: Schema, *, with_image: bool) -> Shown:
    fields = {name: cell_text(row[name].iloc[0]) for name in row.names if name != "image"}
    return Shown(fields, {}, _as_shown(row["image"].iloc[0], schema.image) if with_image else None)


def _as_shown(picture: Picture, shape: ImageShape | None) -> str:
    with opened(picture, shape) as image:
        image.thumbnail((LARGEST_SIDE_SHOWN, LARGEST_SIDE_SHOWN))
        seen = as_seen(image, "RGB")
    return data_url(seen, "png" if seen.width * seen.height <= LOSSLESS_PIXELS else "jpeg")


def full_size(picture: Picture, shape: ImageShape | None) -> tuple[bytes, str]:
    """Every pixel, with no further loss, as a file that a browser reads. And its media type."""
    with opened(picture, shape) as image:
        image.load()
        if isinstance(picture.source, Path) and image.format in ("JPEG", "MPO"):
            return picture.source.read_bytes(), "image/jpeg"
        seen = as_seen(image, "L" if image.mode == "L" else "RGB")
    seen.save(content := io.BytesIO(), "png", compress_level=1)
    return content.getvalue(), "image/png"


def data_url(image: Image.Image, kind: str = "jpeg") -> str:
    image.save(content := io.BytesIO(), kind, quality=92)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
