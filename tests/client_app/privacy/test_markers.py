"""Unique markers in a site's cells, ids and file names, looked for in all that the server has."""

import struct
from contextlib import suppress

import numpy as np
import pytest

from client_app.data.own_data import OwnData
from client_app.site import Site
from common.errors import RunFailedError, UserError
from common.study import Study
from fedlantern.report import write_report
from tests.cluster import Cluster
from tests.support import ROOT, UNMASKED, patients, pin_each_other, run_sites, write_squares

WORD, NUMBER = "zqxmarker", 4_817.2963
TABLE = {"label": "outcome", "id": "record", "group": "patient", "ignore": "comment"}


def marked_table(seed):
    rows = patients(240, seed)
    rows["record"] = [f"{WORD}id{seed}x{n}" for n in rows.index]
    rows["patient"] = [f"{WORD}person{seed}x{n // 8}" for n in rows.index]
    rows["comment"] = f"{WORD}ignored"
    rows["name"] = [f"{WORD}name{seed}x{n}" for n in rows.index]
    rows["note"] = np.where(rows["outcome"] == "ill", "short of breath", "feels fine")
    # Eight rows, but of one person.
    rows.loc[:7, "ward"], rows.loc[:7, "note"] = f"{WORD}ward", f"feels {WORD}word"
    rows.loc[9, "age"], rows["dose"] = NUMBER, np.where(rows.index == 9, NUMBER, 0)
    return rows


def with_a_strange_label(rows):
    rows.loc[:79, "outcome"] = [f"{WORD}label{n // 8}" for n in range(80)]


def with_words_for_numbers(rows):
    rows["age"] = [f"{WORD}age{n}" for n in rows.index]


def with_an_id_twice(rows):
    rows.loc[5, "record"] = rows.loc[6, "record"]


STUDIES = {
    "table": (TABLE, None),
    "text": (TABLE | {"text": "note"}, None),
    "concepts": (TABLE | {"network": "concepts", "secure_aggregation": False}, None),
    "private": (
        TABLE | {"epsilon": 8, "dp_sgd": True, "strategy": "margin", "classes": ["ill", "well"]},
        None,
    ),
    "robust": (TABLE | {"aggregation": "median", "secure_aggregation": False}, None),
    "images": ({"secure_aggregation": False}, None),
    "a strange label": (TABLE | {"quorum": 1}, with_a_strange_label),
    "words for numbers": (TABLE | {"quorum": 1}, with_words_for_numbers),
    "an id twice": (TABLE | {"quorum": 1}, with_an_id_twice),
    "diverging": (TABLE | {"learning_rate": 1e30}, lambda rows: None),
}


@pytest.mark.parametrize("kind", STUDIES)
def test_no_marker_reaches_the_server(tmp_path, caplog, kind):
    settings, spoil = STUDIES[kind]
    study, handlers, seen = Study(sites=3, rounds=1, exchanges=1).changed(settings), [], []
    pin_each_other(*(tmp_path / name for name in "abc"))
    for seed, name in enumerate("abc"):
        data = tmp_path / f"{WORD}folder" / f"{WORD}file{name}"
        data.parent.mkdir(exist_ok=True)
        if kind == "images":
            write_squares(data, 40)
            for file in list(data.glob("*/*")):
                file.rename(file.with_name(WORD + file.name))
        else:
            rows, data = marked_table(seed), data.with_suffix(".csv")
            if spoil and name == "a":
                spoil(rows)
            rows.to_csv(data, index=False)
        site = Site(name, OwnData(data), tmp_path / name, UNMASKED)
        handlers.append(lambda payload, site=site: seen.append(site.handle(payload)) or seen[-1])

    failure = None
    try:
        run_sites(handlers, study, tmp_path / "run")
    except (UserError, RunFailedError) as error:
        failure = error
    with suppress(UserError):
        write_report(tmp_path / "run")
    assert bool(failure) == bool(spoil), failure

    servers_log = [r.getMessage() for r in caplog.records if r.name == "fedlantern.server"]
    seen += [str([failure, servers_log]).encode()]
    seen += [file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file()]
    keys = site.source.site_data(study).training.keys.tolist()
    assert markers_in(b"".join(seen), keys) == []


def markers_in(everything, keys):
    markers = [WORD.encode(), str(NUMBER).encode(), struct.pack("d", NUMBER)]
    markers += [form for key in keys for form in (str(key).encode(), struct.pack("q", key))]
    lower = everything.lower()
    return [each for each in markers if each in everything or each in lower]


# Keeps every byte that a site's process sends, from before TLS.
TAP = """
import httpx, sys

def send(client, request, real=httpx.Client.send, **options):
    with open(sys.orig_argv[sys.orig_argv.index("site") + 1] + ".tap", "ab") as tap:
        tap.write(repr([request.url, request.headers]).encode() + request.read())
    return real(client, request, **options)

if "site" in sys.orig_argv:
    httpx.Client.send = send
"""


def test_no_marker_leaves_a_real_sites_process(tmp_path):
    study = Study(rounds=1, exchanges=1, text="note").changed(TABLE)
    with Cluster(tmp_path, ["A", "B"]) as cluster:
        (tmp_path / "study.toml").write_text(study.to_toml())
        (tmp_path / "sitecustomize.py").write_text(TAP)
        for seed, name in enumerate("AB"):
            cluster.give(name, marked_table(seed), "outcome", labelled=200)
            cluster.hosts[name] = ["env", f"PYTHONPATH={tmp_path}:{ROOT}"]
            cluster.site(name)
        cluster.server().says("Listening")
        cluster.run().ends_with(0)
    files = [*tmp_path.glob("*.tap"), *tmp_path.glob("server-*.log"), *tmp_path.glob("run/*")]
    files += [*tmp_path.glob("server/*.log"), *tmp_path.glob("server/state/*.log")]
    everything = b"".join(file.read_bytes() for file in files)
    keys = OwnData(tmp_path / "A/data.csv").site_data(study).training.keys.tolist()
    assert b'"breath"' in (tmp_path / "A.tap").read_bytes()
    assert markers_in(everything, keys) == []
    assert markers_in((tmp_path / "A/data.csv").read_bytes(), keys) != []
