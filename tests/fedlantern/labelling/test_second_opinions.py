import httpx
import pandas as pd
import pytest
from playwright.sync_api import expect

from fedlantern.labelling.second_opinions import agreement, awaited
from fedlantern.labelling.task import Task
from tests.fedlantern.labelling.browsing import audit, colleague, glance, press, stored, visit


def labelled_by_bob(site, labels):
    task = Task.latest(site)
    rows = [each.row for each in task.open_queries()]
    site.store.record(task.key, dict(zip(rows, labels, strict=False)), "Bob")
    return task


@pytest.mark.parametrize(("share", "least", "most"), [(0, 0, 0), (0.25, 22, 53), (1, 150, 150)])
def test_the_share_of_rows_that_someone_else_labels_again(site_of, share, least, most):
    site = site_of(budget=150, rounds=1, explain=False, **{"label_twice": share} if share else {})
    task = labelled_by_bob(site, ["ill"] * 150)
    assert least <= len(awaited(task, "Ada")) <= most
    assert awaited(task, " bob") == []


def test_rows_are_labelled_blind_and_disagreements_settled(page, site_of, address_of):
    firsts = ["ill", "ill", "ill", "well", "well", "well"]
    labelled_by_bob(site := site_of(label_twice=1, budget=6, rounds=1), firsts)
    visit(page, address := address_of(site))
    page.keyboard.press("w")
    expect(page.locator("#why")).to_contain_text("shown")
    assert "suggests" not in page.locator("#why").inner_text()
    assert "Bob" not in page.content()
    assert httpx.get(f"{address}api/history?who=Ada").json()["entries"] == []
    press(page, "2", "7 done · 5 waiting")
    press(page, "u", "6 done · 6 waiting")
    for done, key in enumerate("11222s", start=7):
        press(page, key, f"{done} done")
    assert stored(site) == [(label, "Bob") for label in firsts]
    expect(page.locator("#record")).to_contain_text("All caught up")
    audit(page)

    page.keyboard.press("h")
    disputed = page.locator(".remark.problem")
    expect(disputed).to_have_text("To settle: Bob answered “ill”, and Ada answered “well”.")
    audit(page)
    page.keyboard.press("Enter")
    glance(page)
    audit(page)
    page.keyboard.press("2")
    expect(page.locator("#message")).to_have_text("Corrected to: well")
    assert stored(site)[-1] == ("well", "Ada")
    page.keyboard.press("h")
    expect(disputed).to_have_count(0)

    # 4 of 5 agree, and chance gives 3/5 * 2/5 + 2/5 * 3/5 = 0.48: (0.8 - 0.48) / (1 - 0.48).
    page.keyboard.press("t")
    kappa = page.locator(".figure", has_text="kappa")
    expect(kappa).to_have_text("0.62Cohen’s kappa: 4 of 5 rows labelled twice agree")
    audit(page)


def test_a_second_opinion_is_given_once_and_follows_its_row(site_of, address_of):
    address = address_of(site := site_of(label_twice=1))
    row = colleague(address, "next").json()["row"]["name"]
    at = colleague(address, "label", row=row, label="ill").json()["at"]
    codes = [
        colleague(address, "label", row=row, label="ill", second=True, who=who).status_code
        for who in ("Bob", "Ada", "Grace")
    ]
    assert codes == [409, 200, 409]
    assert colleague(address, "undo", row=row, seen=at).status_code == 409
    rows = pd.read_csv(site.source.path)
    rows.assign(bed=rows.index % 9).to_csv(site.source.path, index=False)
    assert awaited(task := Task.latest(site), "Grace") == []
    assert agreement(task) == {"rows": 1, "same": 1, "kappa": None}
