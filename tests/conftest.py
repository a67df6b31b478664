import logging
import os

import pytest
from hypothesis import settings

from fedlantern.engines.processes import QUIET
from tests.support import BROWSER_TIMEOUT_MS, patients, require_program

os.environ.update(QUIET, ORT_DISABLE_TELEMETRY="1")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _progress_reaches_caplog(caplog):
    caplog.set_level(logging.INFO, "fedlantern")


@pytest.fixture
def patients_csv(tmp_path):
    patients(600).to_csv(tmp_path / "patients.csv", index=False)
    return tmp_path / "patients.csv"


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"), timeout=0)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(BROWSER_TIMEOUT_MS)
        yield context.new_page()
