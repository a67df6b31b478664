"""`simulate` and `compare` in several processes."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from multiprocessing.connection import Connection

import psutil
import pytest

import fedlantern
from client_app.labels.store import Store
from client_app.simulation.sites import simulated_sites
from client_app.site import Site
from common.errors import RunFailedError, SiteError
from common.limits import cores
from fedlantern.api import comparison
from fedlantern.engines import multicore, workers
from fedlantern.engines.local import run_locally
from fedlantern.engines.supervisor import has_ended
from tests.cluster import Process, until
from tests.support import FEDLANTERN, chosen_rows, patients, small_study, weights_of

pytestmark = pytest.mark.skipif(cores() < 2, reason="needs two cores")

SETTINGS = {"label": "outcome", "sites": 5, "rounds": 3, "device": "cpu"}


@pytest.fixture(params=["simulate", "compare"])
def running(request, patients_csv, tmp_path):
    options = ["--label=outcome", "--rounds=5000", "--set=device=cpu", "--out", tmp_path / "run"]
    process = Process([*FEDLANTERN, request.param, patients_csv, *options], tmp_path / "log")
    until(lambda: list(tmp_path.rglob("model.safetensors")) and workers_of(process))
    yield process
    process.kill_all()


def workers_of(process):
    return [each for each in process.family() if "--process-name" in each.cmdline()]


def assert_same_run(actual_directory, expected_directory):
    assert chosen_rows(actual_directory) == chosen_rows(expected_directory)
    assert (weights_of(actual_directory) == weights_of(expected_directory)).all()


def test_killed_site_workers_give_the_run_of_one_process(tmp_path, monkeypatch, caplog):
    """The first worker dies in start-up, the second when idle, the third inside a request."""
    request_count = 0

    def kill_worker():
        [worker] = until(
            lambda: [p for p in psutil.Process().children() if "--process-name" in p.cmdline()]
        )
        worker.kill()
        until(lambda: has_ended(worker))

    def kill_after_next_query():
        def ask_and_die(*arguments, ask=Store.ask):
            ask(*arguments)
            (tmp_path / "killed-in-request").touch()
            os.kill(os.getpid(), signal.SIGKILL)

        Store.ask = ask_and_die

    class FailingGroup(multicore.SiteGroup):
        def handle(self, index, payload):
            nonlocal request_count
            if self._worker:
                request_count += 1
                if request_count in (8, 12):
                    self._sites_loaded.result()
                if request_count in (1, 10):
                    kill_worker()
                    self._sites_loaded.exception()
                if request_count == 12:
                    self._worker.submit(kill_after_next_query).result()
            return super().handle(index, payload)

    monkeypatch.setattr(multicore, "WORTH_WORKERS", 0)
    monkeypatch.setattr(multicore, "MAX_CONCURRENT_REQUESTS", 1)
    monkeypatch.setattr(workers, "MOST_PROCESSES", 2)
    monkeypatch.setattr(multicore, "SiteGroup", FailingGroup)
    actual = fedlantern.simulate(patients(600), out=tmp_path / "actual", **SETTINGS)
    expected = fedlantern.simulate(patients(600), out=tmp_path / "expected", threads=1, **SETTINGS)
    assert (tmp_path / "killed-in-request").exists()
    assert "A worker process died" in caplog.text
    assert_same_run(actual.folder, expected.folder)
    assert actual.prior.equals(expected.prior)


def test_a_request_that_is_interrupted_after_any_write_can_be_repeated(tmp_path, monkeypatch):
    study, execute = small_study(sites=2, rounds=2, exchanges=2, device="cpu"), Store._rows
    remaining_writes, interruption_count = 0, 0

    def execute_and_interrupt(store, sql, *values):
        nonlocal remaining_writes
        rows = execute(store, sql, *values)
        if sql.startswith(("INSERT", "REPLACE", "UPDATE", "DELETE", "COMMIT")):
            remaining_writes -= 1
            if remaining_writes == 0:
                raise SystemExit
        return rows

    def handle_with_interruptions(site, payload):
        nonlocal remaining_writes, interruption_count
        write_count = 0
        while True:
            remaining_writes = write_count = write_count + 1
            try:
                return Site(site.name, site.source, site.folder, site.policy).handle(payload)
            except SystemExit:
                interruption_count += 1

    sites = simulated_sites(study, tmp_path / "expected", [patients(300)])
    run_locally([site.handle for site in sites], study, tmp_path / "expected")
    monkeypatch.setattr(Store, "_rows", execute_and_interrupt)
    sites = simulated_sites(study, tmp_path / "actual", [patients(300)])
    handlers = [partial(handle_with_interruptions, site) for site in sites]
    run_locally(handlers, study, tmp_path / "actual")
    assert interruption_count > 20
    assert_same_run(tmp_path / "actual", tmp_path / "expected")


def test_a_pool_survives_growth_and_a_kill_in_mid_reply_but_not_a_task_that_always_dies(tmp_path):
    def retain_memory():
        sys.retained = b"x" * 400_000_000
        time.sleep(1.1)  # loky's executor checks memory once a second

    def die_in_first_reply():
        def send_half_and_die(connection, content):
            os.write(connection.fileno(), len(content).to_bytes(4) + content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)

        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            Connection._send_bytes = send_half_and_die
        return os.getpid()

    def raise_site_error():
        raise SiteError("missing-column", "No such column.", "age")

    def run_tasks(pool):
        first_pid = pool.submit(os.getpid).result()
        pool.submit(retain_memory).result()
        with pytest.raises(SiteError, match="No such column") as raised:
            pool.submit(raise_site_error).result()
        assert raised.value.column == "age"
        assert pool.submit(os.getpid).result() == first_pid
        assert pool.submit(die_in_first_reply).result() != first_pid
        pool.submit(os._exit, 1).result()

    with pytest.raises(RunFailedError, match="3 times"), workers.worker_pool(1) as pool:
        run_tasks(pool)


def test_compare_resumes_the_run_of_a_killed_worker(patients_csv, tmp_path, monkeypatch):
    run_contender, marker = comparison._run, tmp_path / "killed"

    def run_and_die_in_round_two(*arguments):
        def ask_and_die(store, task, run, round_, reasons, ask=Store.ask):
            ask(store, task, run, round_, reasons)
            if round_ == 2 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        Store.ask = ask_and_die
        run_contender(*arguments)

    study = small_study(data=str(patients_csv), rounds=3, device="cpu")
    monkeypatch.setattr(comparison, "cores", lambda: 1)
    monkeypatch.setattr(comparison, "_run", run_and_die_in_round_two)
    comparison.run_all({"killed": study, "undisturbed": study}, 1, tmp_path)
    assert marker.exists()
    assert_same_run(tmp_path / "killed/seed-0", tmp_path / "undisturbed/seed-0")


def test_a_users_script_is_neither_forked_nor_run_twice(patients_csv, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, fedlantern\n"
        "os.register_at_fork(after_in_child=lambda: print('forked', flush=True))\n"
        "print('started', flush=True)\n"
        "fedlantern.simulate('patients.csv', 'outcome', out='run', rounds=30, budget=2)\n"
    )
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert output == "started\n"


def test_a_worker_with_a_progress_bar_leaks_no_semaphore():
    script = (
        "from tqdm import tqdm\n"
        "from fedlantern.engines.workers import worker_pool\n"
        "with worker_pool(1) as pool:\n"
        "    pool.submit(lambda: list(tqdm([], disable=True))).result()\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.STDOUT) == b""


def test_no_worker_outlives_a_command_that_is_killed(running):
    children = running.family()[1:]
    running.popen.kill()
    running.popen.wait()
    until(lambda: all(map(has_ended, children)))
