"""What explaining real scans and writing their heat maps takes, beyond encoding them."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import typer

import fedlantern
from benchmarks.datasets import DEFAULT_FOLDER, prepare
from common.modalities.image.embedding import ImageEmbedder


def main(data: Path = DEFAULT_FOLDER) -> None:
    encoding, traced = [], ImageEmbedder.traced

    def timed(*arguments):
        started, found = time.monotonic(), traced(*arguments)
        encoding.append(time.monotonic() - started)
        return found

    with TemporaryDirectory() as name:
        scratch = Path(name)
        [scans] = prepare("brain-mri", data, scratch)["data"]
        run = fedlantern.simulate(scans / "test", rounds=1, out=scratch / "run")
        with patch.object(ImageEmbedder, "traced", timed):
            started = time.monotonic()
            count = len(run.prediction_table(scans, heat_maps=scratch / "maps"))
            beyond = time.monotonic() - started - sum(encoding)
    print(f"{count:,} scans: {sum(encoding):.1f} s to encode, and {beyond:.1f} s for all else")


if __name__ == "__main__":
    typer.run(main)
