"""What a labeller does on the page, and what the site then holds."""

import httpx
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from fedlantern.labelling.task import Task, row_name
from tests.support import patients, query, write_squares


def arrive(page, address, who="Ada"):
    page.goto(address)
    expect(page.get_by_label("Your name")).to_be_focused()
    page.keyboard.type(f"{who}\n")


def visit(page, address, who="Ada", timeout=None):
    arrive(page, address, who)
    glance(page, timeout)


def glance(page, timeout=None):
    """Waits until the row on show takes an answer."""
    page.wait_for_selector("#skip[aria-disabled=false]", timeout=timeout)


def press(page, key, count):
    glance(page)
    page.keyboard.press(key)
    expect(page.locator("#count")).to_contain_text(count)


def stored(site):
    return query(site.folder / "store.sqlite", "SELECT label, who FROM labels ORDER BY at")


def colleague(address, route, **body):
    return httpx.post(f"{address}api/{route}", json={"tab": "b", "who": "Bob"} | body, timeout=None)


def ask_only_about(site, wanted):
    """Leaves the open queries that are `wanted`, and gives their rows' names."""
    task = Task.latest(site)
    others = [each.row for each in task.open_queries() if not wanted(each)]
    site.store.record(task.key, dict.fromkeys(others), "set-up")
    return [row_name(each.row) for each in task.open_queries()]


def with_classes(site_of, classes, **settings):
    rows = patients(300).assign(outcome=[classes[at % 2] for at in range(300)])
    return site_of(rows, classes=classes, explain=False, rounds=1, **settings)


def with_images(site_of, folder, write=write_squares, **settings):
    write(folder, 100)
    for file in sorted(folder.glob("*/*"))[::2]:
        file.rename(folder / file.name)
    return site_of(data=folder, encoder="none", **settings)


def audit(page):
    """The page as it is passes axe, light and dark, and fits a desk's screen and a phone's."""
    for width, scheme in [(390, "dark"), (1280, "light")]:
        page.set_viewport_size({"width": width, "height": 720})
        page.emulate_media(color_scheme=scheme)
        results = Axe().run(page)
        assert not results.violations_count, results.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
