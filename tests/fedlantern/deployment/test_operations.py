"""What matters once a study runs for months."""

import gzip
import logging
import subprocess
import sys
from contextlib import suppress

import pytest

from client_app.privacy import sent_log
from common import progress
from common.formats.status import read_status
from common.modalities import DINOV2, MINILM
from common.protocol.replies import Refusal
from common.study import Study
from tests.cluster import Cluster
from tests.fedlantern.cli.test_every_kind import folders, manifest, table, text
from tests.support import encoder_files, patients


def test_a_log_keeps_its_last_lines_for_its_owner_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "LOG_BYTES", 1_000)
    handler = progress.LogFile(tmp_path / "site.log")
    for number in range(500):
        handler.handle(logging.makeLogRecord({"msg": number}))
    handler.close()
    files = [file.stat() for file in tmp_path.iterdir()]
    assert [(file.st_size <= 1_000, file.st_mode & 0o777) for file in files] == [(True, 0o600)] * 2
    assert (tmp_path / "site.log").read_text().endswith(" 499\n")


def test_the_sent_log_loses_and_repeats_no_line_though_a_kill_cuts_its_archiving_short(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sent_log, "ARCHIVED_FROM_BYTES", 1_000)
    write, calls = sent_log.write_atomically, []

    def dying_once(*arguments):
        calls.append(write(*arguments))
        if len(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(sent_log, "write_atomically", dying_once)
    for size in range(100):
        with suppress(KeyboardInterrupt):
            sent_log.log_sent(tmp_path, Refusal(code="internal"), size, None)
    parts = [gzip.decompress(file.read_bytes()) for file in tmp_path.glob("sent/*")]
    lines = b"".join([*parts, (tmp_path / "sent.log").read_bytes()]).splitlines()
    assert sorted(int(line.split()[2]) for line in lines) == list(range(100))
    assert len(parts) > 4


@pytest.mark.parametrize("kind", [table, text, folders, manifest])
def test_a_check_and_the_label_files_need_no_pytorch(tmp_path, kind):
    encoder_files(MINILM.name), encoder_files(DINOV2.name)
    data, settings = kind(tmp_path)
    (tmp_path / "study.toml").write_text(settings)
    code = """
import sys
sys.modules["torch"] = None
from fedlantern.labelling import intake, label_studio, sheets
from fedlantern.cli import main
main()"""
    command = [sys.executable, "-c", code, "check", data, "--study=study.toml"]
    assert "fits the study" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_a_run_says_why_it_waits_is_followed_again_and_all_stop_in_a_line(tmp_path):
    with Cluster(tmp_path, ["A", "B", "C"]) as cluster:
        (tmp_path / "study.toml").write_text(Study(label="outcome").to_toml())
        cluster.give("A", patients(200), "outcome", labelled=50)
        cluster.give("B", patients(3), "outcome", labelled=3)
        cluster.server()
        site, _, run = cluster.site("A"), cluster.site("B"), cluster.run()
        run.says(r"Waiting for B \(it has too few rows.*\), C \(offline\)")

        run.kill_all()
        (run := cluster.run("--resume")).says("The study is still going")
        assert run.stop() == 1
        assert run.log.read_text().endswith("The same command with --resume goes on.\n")

        said = len(site.log.read_text())
        assert site.stop() == 0
        assert len(site.log.read_text()[said:].splitlines()) == 1


def test_sites_are_told_when_a_run_that_waits_for_labels_is_stopped(tmp_path):
    with Cluster(tmp_path, ["A", "B"]) as cluster:
        (tmp_path / "study.toml").write_text(Study(label="outcome").to_toml())
        for seed, name in enumerate("AB"):
            cluster.give(name, patients(200, seed), "outcome", labelled=50)
            cluster.site(name, answers=False)
        cluster.server()
        (run := cluster.run()).says("Waiting for labels")
        assert run.stop() == 1
        assert read_status(tmp_path / "run").state == "stopped"
        assert (b"stopped",) in cluster.stored("A", "SELECT content FROM notes")
        cluster.run("--resume").says("Waiting for labels")
