"""The modality seam: all that depends on the kind of data. `protocol` lists the parts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from common.data.dataset import Dataset, Table
from common.errors import UserError
from common.modalities.image.pictures import holds_images
from common.modalities.protocol import DefaultEncoder, Input, Modality
from common.modalities.schema import Schema
from common.study.data import DataSettings

DINOV2 = DefaultEncoder(
    "facebook/dinov2-small",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    1_152,
)
MINILM = DefaultEncoder(
    "sentence-transformers/all-MiniLM-L6-v2",
    "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
    384,
)
MODALITIES = {
    each.name: each
    for each in [
        Modality("image", "images", DINOV2),
        Modality("text", "a table", MINILM),
        Modality("table", "a table"),
    ]
}


def modality_of(rows: Schema | Dataset) -> Modality:
    return MODALITIES[rows.modality]


def modality_for(source: Input, study: DataSettings) -> Modality:
    return next(each for each in MODALITIES.values() if each.reading.takes(source, study))


def load_dataset(
    source: Input,
    study: DataSettings,
    part: str = "train",
    *,
    site: str = "",
    guessing: bool = True,
    subject_columns: list[str] | None = None,
) -> Dataset:
    """The rows in the order of their keys. Every engine and command loads data here.

    `site` is the name in `recode`. Without `guessing`, only `group` makes rows one person's.
    With it, `subject_columns` are used in place of inferred ones, unless they are None.
    """
    modality = modality_for(source, study)
    data = modality.reading.read(
        source, study, part, site, guessing=guessing, subject_columns=subject_columns
    )
    return replace(data, modality=modality.name).take(np.argsort(data.keys))


def has_test_part(source: Input) -> bool:
    return any(each.reading.has_test_part(source) for each in MODALITIES.values())


def load_for_prediction(
    source: Input, study: DataSettings, schema: Schema
) -> tuple[Table, pd.Index]:
    """Every record, in order, with each column read as the model knows it. And each one's name."""
    if not isinstance(source, Path | pd.DataFrame | np.ndarray):
        raise UserError(f"Give a data frame, a path or an array of images, not a {type(source)}.")
    modality = modality_of(schema)
    # Whether a table is a manifest is for the model to say, whatever its cells name.
    if holds_images(source) and modality is not modality_for(source, study):
        raise UserError(f"This model takes {modality.noun}.")
    return modality.reading.read_new(source, study, schema)
