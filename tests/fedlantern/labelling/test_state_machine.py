"""Seeded random keys, delays and failures, in a browser whose clock the test advances."""

import random
from collections import Counter

import pytest

from fedlantern.labelling.task import Task
from tests.fedlantern.labelling.browsing import visit
from tests.support import patients, query

NUMBERED_CLASSES = [str(number) for number in range(1, 31)]
# Two one-digit classes in a row spell another class, and so does the last digit of a longer one.
TYPED_CLASSES = [*"12" * 4, *map(str, range(23, 29))]
REACTION_MS = 250  # The annotator answers the row that was on screen this long before a key.
ACTION_COUNT = 60

RECORD_SCREENS = """() => {
    window.screens = [];
    const record = () => screens.push([performance.now(),
        document.querySelector("#label-view:not([hidden]) #record dd")?.textContent ?? null]);
    new MutationObserver(record)
        .observe(document.body, { childList: true, subtree: true, attributeFilter: ["hidden"] });
    record();
}"""
NEEDS_ESCAPE = """(isShortcut) => document.activeElement.id === "search"
    && (isShortcut || document.querySelector("#found").textContent === "No class matches.")"""
GET_ROW_ID = "(ms) => screens.findLast(([time]) => time <= performance.now() - ms)?.[1] ?? null"


class UnreliableNetwork:
    """Holds each request of `page` for a random time, and then delivers it or fails it."""

    def __init__(self, page, generator):
        self.page, self.generator = page, generator
        self.now_ms, self.held, self.fault_counts = 0, [], Counter()
        page.route("**/api/**", self.hold_request)

    def hold_request(self, route):
        self.held.append((self.now_ms + self.generator.choice([0, 200, 700, 1_000]), route))

    def advance_clock(self, duration_ms):
        for elapsed_ms in range(0, duration_ms, 400):
            step_ms = min(400, duration_ms - elapsed_ms)
            self.page.clock.run_for(step_ms)
            self.now_ms += step_ms
            while due := [entry for entry in self.held if entry[0] <= self.now_ms]:
                self.held.remove(due[0])
                self.complete_request(due[0][1])

    def complete_request(self, route):
        is_change = route.request.url.endswith(("/label", "/undo"))
        faults = ["none", "request lost", "reply lost", "server error"]
        [fault] = self.generator.choices(faults, [3 if is_change else 60, 1, 1, 1])
        self.fault_counts[fault] += is_change
        if fault == "server error":
            route.fulfill(status=503, json={"detail": "disk is full"})
        elif fault == "none":
            route.fulfill(response=route.fetch())
        else:
            if fault == "reply lost":
                route.fetch()
            route.abort()


@pytest.mark.parametrize(
    ("classes", "seed"), [(NUMBERED_CLASSES, 0), (NUMBERED_CLASSES, 1), (list("1234"), 2)]
)
def test_no_label_is_stored_that_was_not_given_for_its_row(
    page, site_of, address_of, classes, seed
):
    rows = patients(300).assign(outcome=[classes[index % 2] for index in range(300)])
    rows.insert(0, "id", [f"row-{index}" for index in range(300)])
    site = site_of(rows, id="id", classes=classes, budget=60, rounds=1, exchanges=1, explain=False)
    task, generator, given = Task.latest(site), random.Random(seed), set()
    is_typed = classes is NUMBERED_CLASSES
    page.clock.install(time=0)
    visit(page, address_of(site))
    page.evaluate(RECORD_SCREENS)
    page.clock.pause_at(3_600)
    network = UnreliableNetwork(page, random.Random(seed))

    def press_keys(*keys):
        for key in keys:
            page.keyboard.press(key)
            network.advance_clock(generator.choice([50, 400, 400]))

    for _ in range(ACTION_COUNT):
        row_id = page.evaluate(GET_ROW_ID, REACTION_MS)
        actions = ["answer", "skip", "undo", "correct", "leave", "colleague"]
        [action] = generator.choices(actions, [30, 1, 2, 1, 1, 1])
        if page.evaluate(NEEDS_ESCAPE, action != "answer"):
            page.keyboard.press("Escape")
        if row_id is None:
            press_keys("Escape")
        elif action == "answer":
            given.add((row_id, label := generator.choice(TYPED_CLASSES if is_typed else classes)))
            press_keys(*label, *["Enter"] * is_typed)
        elif action == "skip":
            given.add((row_id, None))
            press_keys("s")
        elif action == "colleague":
            site.store.record(task.key, {task.open_queries()[0].row: classes[0]}, "Bob")
        else:
            keys = {"undo": ["u"], "correct": ["h", "ArrowDown", "Enter"], "leave": ["t", "l"]}
            press_keys(*keys[action])
        network.advance_clock(generator.choice([0, 0, 400, 400, 1_600]))

    sql = "SELECT row, label FROM history WHERE action = 'label' AND who = 'Ada'"
    history = query(site.folder / "store.sqlite", sql)
    stored = {(task.row(key)["id"][0], label) for key, label in history}
    assert stored <= given
    assert len(stored) >= 3
    assert network.fault_counts.total() > network.fault_counts["none"]
