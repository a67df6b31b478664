"""held-out.csv, with which a simulation's user can check every figure."""

from pathlib import Path

import numpy as np
import pandas as pd

from client_app.data.rows import Rows
from common.files import as_plain_text, write_atomically


def write_held_out(file: Path, rows: Rows, site: str) -> None:
    """`site` is empty for a test file, which is no site's."""
    scored, names = rows.scored(), list(map(as_plain_text, rows.schema.classes))
    lines = pd.DataFrame(
        {
            "row": rows.data.places[scored.rows],
            "site": as_plain_text(site),
            "label": np.array(names, object)[scored.labels],
        }
    )
    chances = pd.DataFrame(scored.probabilities, columns=[f"p_{c}" for c in rows.schema.classes])
    text = lines.join(chances).sort_values("row").to_csv(index=False, lineterminator="\n")
    write_atomically(file, text, sync=False)
