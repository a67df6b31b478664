"""One sitting in Firefox, through Mozilla's driver: Playwright's needs a Firefox of its own."""

import os
import shutil
from importlib.resources import files

import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from tests.fedlantern.labelling.browsing import stored, with_classes, with_images
from tests.fedlantern.labelling.test_images import GREY_AT, write_scans
from tests.fedlantern.labelling.test_wrong_labels import BOUNCE
from tests.support import BROWSER_TIMEOUT_MS, require_program

pytestmark = pytest.mark.xdist_group("firefox")
STARTUP_TIMEOUT_SECONDS = 600


class Firefox(Marionette):
    def evaluate(self, expression):
        return self.execute_script(f"return {expression}", sandbox=None)

    def until(self, expression):
        Wait(self, timeout=BROWSER_TIMEOUT_MS / 1000).until(lambda _: self.evaluate(expression))

    def type(self, keys):
        self.actions.sequence("key", "keyboard").send_keys(keys).perform()

    def awaits_row(self, done):
        self.until(
            f"document.querySelector('#count').textContent.startsWith('{done} done')"
            " && document.querySelector('#skip').ariaDisabled === 'false'"
        )

    def visit(self, address):
        self.navigate(address)
        self.until("document.activeElement.id === 'name'")
        self.type(f"Ada{Keys.ENTER}")
        self.awaits_row(0)

    def audit(self):
        axe = (files("axe_playwright_python") / "axe.min.js").read_text("utf-8")
        self.execute_script(axe, sandbox=None)
        assert self.evaluate("axe.run().then((r) => r.violations.map((each) => each.id))") == []


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firefox")
    # The driver reads files beside the program, and Debian's `firefox` is a script.
    program = os.path.realpath(shutil.which("firefox-esr") or require_program("firefox"))
    browser = Firefox(
        bin=program,
        port=0,
        headless=True,
        workspace=str(folder),
        gecko_log=str(folder / "log"),
        startup_timeout=STARTUP_TIMEOUT_SECONDS,
    )
    try:
        browser.start_session()
        browser.timeout.script = BROWSER_TIMEOUT_MS / 1000
        browser.set_window_rect(width=500, height=500)
        yield browser
    finally:
        browser.instance.close(clean=True)
        browser.instance = None


def test_keys_search_and_history(firefox, site_of, address_of):
    firefox.visit(address_of(site := with_classes(site_of, list(map(str, range(1, 31))))))
    firefox.type(f"12{Keys.ENTER}")
    firefox.awaits_row(1)
    firefox.audit()
    assert "not taken" in firefox.evaluate(f"({BOUNCE})('s')")
    firefox.awaits_row(2)
    firefox.find_element(By.ID, "skip").click()
    firefox.awaits_row(3)
    firefox.type(" ")
    firefox.until("scrollY > 0")
    firefox.type("u")
    firefox.awaits_row(2)
    firefox.type("h")
    firefox.until("document.activeElement.matches('.entry')")
    firefox.audit()
    assert stored(site) == [("12", "Ada"), (None, "Ada")]


def test_a_scan(firefox, site_of, address_of, tmp_path):
    site = with_images(site_of, tmp_path / "scans", write_scans, explain=False, rounds=1)
    firefox.visit(address_of(site))
    firefox.type("+")
    firefox.until("document.querySelector('.stage').style.transform.includes('scale(1.5)')")
    keyboard = firefox.actions.sequence("key", "keyboard")
    keyboard.key_down(Keys.SHIFT).send_keys(Keys.ARROW_RIGHT * 12).key_up(Keys.SHIFT).perform()
    firefox.until(f"({GREY_AT})([1, 0]) > ({GREY_AT})([0, 0])")
    firefox.audit()
    firefox.type("2")
    firefox.awaits_row(1)
    assert stored(site) == [("right", "Ada")]
