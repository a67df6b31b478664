"""Data, and ways to run the product, that several tests share."""

import io
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from unittest.mock import DEFAULT, patch

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import load_file

from client_app.data.site_data import SiteData
from client_app.privacy.policy import Policy
from client_app.simulation.sites import SimulatedSource, simulated_sites
from client_app.site import Site
from common.errors import UserError
from common.formats.notes import ENDED, JOIN
from common.modalities import load_dataset
from common.modalities.pretrained import encoder_folder
from common.protocol import wire
from common.study import Study
from fedlantern.cli import main
from fedlantern.deployment.credentials import node_key
from fedlantern.engines.local import run_locally

ROOT = Path(__file__).resolve().parents[1]
FEDLANTERN = [sys.executable, "-m", "fedlantern"]
BROWSER_TIMEOUT_MS = 60_000  # for one assertion or action on a page
UNMASKED = Policy(require_secure_aggregation=False)  # for a real site without a roster


def patients(rows, seed=0):
    """Age speaks for being ill, exercise against it, and shoe size says nothing."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": random.normal(55, 15, rows).round(1),
            "exercise": random.normal(3, 1, rows).round(2),
            "shoe size": random.integers(36, 47, rows),
            "ward": random.choice(["ICU", "General", "Cardiac"], rows),
        }
    )
    risk = (table["age"] - 55) / 15 - 0.6 * (table["exercise"] - 3) + (table["ward"] == "ICU") - 0.3
    return table.assign(outcome=np.where(risk > 0, "ill", "well"))


def unavailable(why):
    """CI provides everything, so there a missing tool is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def shared_data(path):
    file = ROOT.parent / "shared" / "data" / path
    if not file.exists():
        unavailable(f"needs ../shared/data/{path}; benchmarks/README.md says where it is from")
    return file


def encoder_files(name):
    try:
        return encoder_folder(name)
    except UserError as error:
        return unavailable(f"needs {name}: {error}")


def require_program(name):
    return shutil.which(name) or unavailable(f"needs {name} on the PATH")


@cache
def loopback_only():
    """A command prefix for a network with nothing but loopback, since Ray looks around."""
    for flags in ("-n", "-rn"):
        prefix = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
        if shutil.which("unshare") and not subprocess.run([*prefix, "true"]).returncode:
            return prefix
    return unavailable("needs a network namespace (unshare and ip), which this machine cannot make")


def cli(*arguments, prefix=(), status=0, **options):
    command = [*prefix, *FEDLANTERN, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def small_study(**changes):
    return Study(label="outcome", rounds=3, budget=5, exchanges=2).changed(changes)


def run_sites(handlers, study, out, resume=False):
    """Run the real coordinator against these handlers, which tests may wrap."""
    run_locally(handlers, study, out, resume)
    return pd.read_csv(out / "metrics.csv")


def handlers_for(study, out, *sources):
    return [site.handle for site in simulated_sites(study, out, sources or [patients(600)])]


def tampered(handler, change):
    """A site whose replies pass through `change(request, reply)`, which may return raw bytes."""

    def handle(payload):
        request, reply = (
            wire.decode(payload, wire.REQUEST),
            wire.decode(handler(payload), wire.REPLY),
        )
        changed = change(request, reply) or reply
        return changed if isinstance(changed, bytes) else wire.encode(changed)

    return handle


def pin_each_other(*folders):
    """Give these site folders keys, and a roster that names them all."""
    keys = {folder: node_key() for folder in folders}
    roster = "".join(f"{folder.name} {public.decode()}\n" for folder, (_, public) in keys.items())
    for folder, (private, _) in keys.items():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "node.key").write_bytes(private)
        (folder / "roster.txt").write_text(roster)


def site_with(name, rows, study, folder, oracle=None, sites=1, policy=None):
    """A site that holds exactly these rows, with labels only where they have them."""
    data = load_dataset(rows, study)
    held_out = load_dataset(patients(100, seed=99), study)
    return Site(
        name,
        SimulatedSource(SiteData(data, held_out, study.classes, oracle), sites),
        folder / name,
        policy or Policy(),
    )


def weights_of(folder):
    return np.concatenate(
        [w.ravel() for _, w in sorted(load_file(folder / "model.safetensors").items())]
    )


def query(store, sql):
    with closing(sqlite3.connect(store)) as database:
        return database.execute(sql).fetchall()


def chosen_rows(run):
    stores = sorted(run.glob("sites/*/store.sqlite"))
    assert stores
    return [query(store, "SELECT round, row FROM queries ORDER BY 1, 2") for store in stores]


def in_process(folder, *arguments):
    """The command line without a new interpreter's imports: status, stdout and stderr."""
    out, error = io.StringIO(), io.StringIO()
    with (
        chdir(folder),
        redirect_stdout(out),
        redirect_stderr(error),
        patch.object(sys, "argv", ["fedlantern", *map(str, arguments)]),
        patch("fedlantern.cli.show_progress"),
        pytest.raises(SystemExit) as end,
    ):
        main()
    return end.value.code, out.getvalue(), error.getvalue()


def squares(count, side, seed=0):
    """Noisy images with a bright square on the left or on the right."""
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 60, (count, side, side), dtype=np.uint8)
    names = np.resize(["left", "right"], count)
    for image, name in zip(pixels, names, strict=True):
        top, left = random.integers(side // 2), side // 8 + side // 2 * (name == "right")
        image[top : top + side // 3, left : left + side // 4] = random.integers(150, 256)
    return pixels, names


def write_squares(folder, count):
    for number, (pixels, name) in enumerate(zip(*squares(count, 24), strict=True)):
        mode, suffix = [("L", "png"), ("RGB", "JPG"), ("RGBA", "png")][number % 3]
        (folder / name).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels).convert(mode).resize((20 + number % 9, 24))
        image.save(folder / name / f"{number}.{suffix}")


def open_queries_at(site, study, out):
    """Run a study that does not wait for labels, and leave it as if it still waited."""
    with patch.multiple("server_app.round", await_labels=lambda *_: False, await_room=DEFAULT):
        run_locally([site.handle], study, out)
    site.store.forget(site.store.latest_run(JOIN), ENDED, before=1)
