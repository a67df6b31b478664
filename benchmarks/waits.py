"""What a user waits for: reading a large file, and the labelling page's next row."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import typer
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.datasets import DEFAULT_FOLDER
from client_app.data.own_data import OwnData
from client_app.privacy.policy import Policy
from client_app.site import Site
from common.modalities.encoded import encode
from common.study import Study
from fedlantern.engines.serving import listen
from fedlantern.labelling.page import page_of
from server_app.schema.agreement import agree_schema
from tests.fedlantern.labelling.browsing import visit
from tests.support import open_queries_at, require_program, squares

# From a key press until the frame after the one that shows the next row, its image decoded,
# and until the page confirms the answer.
_PRESS = """async () => {
    const [start, count] = [performance.now(), document.getElementById("count")];
    const [before, row] = [count.textContent, document.getElementById("record").firstChild];
    const until = (holds) => new Promise(function look(done) {
        requestAnimationFrame(() => holds() ? done(performance.now() - start) : look(done));
    });
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "1", bubbles: true }));
    const saved = until(() => count.textContent !== before);
    const image = () => document.querySelector("#record img");
    await until(() => !row.isConnected && image()?.naturalWidth !== 0);
    await image()?.decode();
    return [await until(() => true), await saved];
}"""
PRESSES = 100


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def reading(file: Path, scratch: Path) -> None:
    def read_and_encode() -> None:
        site, study = (
            Site("a", OwnData(file), scratch, Policy(require_secure_aggregation=False)),
            Study(label="Class"),
        )
        schema, site_data = (
            agree_schema(study, {"a": site.describe(study)}),
            site.source.site_data(study),
        )
        for rows in (site_data.training, site_data.held_out):
            encode(rows, schema, None)

    pairs = [(seconds(lambda: pd.read_csv(file)), seconds(read_and_encode)) for _ in range(5)]
    theirs, ours = np.median(pairs, axis=0)
    print(f"pandas.read_csv {theirs:.2f} s; read, keyed, profiled and encoded {ours:.2f} s")


def table(rows: int, folder: Path) -> Path:
    cells = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 20))).add_prefix("x")
    cells["y"] = (cells["x0"] > 0).astype(int).where(cells.index < 500)
    cells.to_parquet(file := folder / "pool.parquet")
    return file


def images(count: int, side: int, suffix: str, folder: Path) -> Path:
    """Grey and grainy, in 8 bits as JPEG and in 12 as PNG."""
    grain = np.random.default_rng(0).integers(0, 8, (side, side), np.uint8)
    for number, (pixels, name) in enumerate(zip(*squares(count, 24), strict=True)):
        values = np.asarray(Image.fromarray(pixels // 2).resize((side, side))) + grain
        file = folder / "pool" / (name if number < 40 else "unlabelled") / f"{number}.{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        values = values if suffix == "jpg" else 16 * values.astype(np.uint16)
        Image.fromarray(values).save(file, quality=92, compress_level=1)
    return folder / "pool"


POOLS: dict[str, Callable[[Path], Path]] = {
    "1,000,000 rows": partial(table, 1_000_000),
    "2,000 scans of 512 x 512, 12 bits": partial(images, 2_000, 512, "png"),
    "200 scans of 2,048 x 2,048, JPEG": partial(images, 200, 2_048, "jpg"),
}


def next_row(data: Path, scratch: Path) -> str:
    """Presses as soon as the page takes an answer."""
    site = Site("a", OwnData(data), scratch / "site", Policy(require_secure_aggregation=False))
    own = {"encoder": "none"} if data.is_dir() else {"label": "y"}
    study = Study(rounds=1, budget=PRESSES + 1, explain=False).changed(own)
    open_queries_at(site, study, scratch / "run")
    with page_of(site, listen("127.0.0.1", 0)) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        visit(page, address)
        waits = []
        for _ in range(PRESSES):
            waits.append(page.evaluate(_PRESS))
            page.wait_for_function("() => document.getElementById('skip').ariaDisabled == 'false'")
    shown, saved = np.percentile(waits, [50, 95, 100], axis=0).round().astype(int).T.tolist()
    return f"shown in {shown} ms, saved in {saved} (median, 95%, worst)"


def main(data: Path = DEFAULT_FOLDER) -> None:
    with TemporaryDirectory() as scratch:
        reading(data / "creditcard/creditcard.csv.gz", Path(scratch))
    for name, write in POOLS.items():
        with TemporaryDirectory() as scratch:
            print(f"next of {name}: {next_row(write(Path(scratch)), Path(scratch))}")


if __name__ == "__main__":
    typer.run(main)
