"""The contract of a modality."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch

from common.modalities import MODALITIES, load_dataset, modality_of
from common.modalities.embedding import embedder_for
from common.models import build_model
from fedlantern.api.simulation import simulate
from fedlantern.testing.contract import require


def check_modality(name: str, source: Path | pd.DataFrame, **settings: Any) -> None:
    """A study runs on this labelled data, and the modality's six parts agree on every shape."""
    modality = MODALITIES[name]
    with TemporaryDirectory() as out:
        run = simulate(source, out=out, sites=2, rounds=1, **settings)
    study, schema = run.study, run.schema
    data = load_dataset(source, study)
    require(modality_of(data) is modality_of(schema) is modality, "another modality took the data")
    table, names = modality.reading.read_new(source, study, schema)
    require(len(table) == len(names) == len(data), "`read` and `read_new` found other rows")

    embed, rows = embedder_for(study, schema, torch.device("cpu")), torch.arange(len(table))
    encoded = modality.encoding.encode(table, schema, embed)
    require(encoded.inputs.shape == (len(table), *schema.model_shape), "`encode` broke the schema")
    findings = modality.encoding.shifts(table, encoded, schema)
    require(
        not any(each.warning and each.rows.any() for each in findings),
        "`shifts` warned of the training rows",
    )

    model, batch = build_model(study, schema), encoded.take(rows)
    require(
        model(batch.inputs).shape == (len(table), len(schema.classes)), "`layers` gave no logits"
    )
    shape = len(table), len(schema.features.of_input)
    for part, found in {
        "readable": encoded.readable(rows, schema),
        "attribute": modality.features.attribute(model, batch, schema, None),
        "slopes": modality.features.slopes(model, batch.inputs, schema),
    }.items():
        require(found.shape == shape, f"`{part}` gave no value for each of the features' inputs")
    require(
        any(modality.display.show(data.take(np.arange(1)), schema, with_image=True)),
        "`show` showed nothing",
    )
