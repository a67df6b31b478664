"""The page and the exports show each cell as the site's file has it."""

import json

import pandas as pd
from playwright.sync_api import expect

from tests.fedlantern.labelling.browsing import audit, visit
from tests.support import in_process, patients

ROWS = patients(300).assign(
    crp=["<5" if index % 4 == 0 else str(index) for index in range(300)],
    cost=[f"${3_000 + index:,}.50" for index in range(300)],
    admitted=[f"{13 + index % 15}/02/2024" for index in range(300)],
    code=[f"{index}.10" for index in range(300)],
)
COLUMNS = ["crp", "cost", "admitted", "code"]


def test_the_page_and_every_export_have_the_files_text(page, site_of, address_of, tmp_path):
    visit(page, address_of(site_of(ROWS, budget=40, rounds=1, explain=False)))
    names, cells = (page.locator(tag).all_inner_texts() for tag in ("#record dt", "#record dd"))
    for file in "q.csv", "q.xlsx", "q.json":
        assert in_process(tmp_path, "labels", "export", "A", file)[0] == 0
    tasks = json.loads((tmp_path / "q.json").read_text())
    exports = [
        pd.read_csv(tmp_path / "q.csv", dtype=str),
        pd.read_excel(tmp_path / "q.xlsx", dtype=str, engine="calamine"),
        pd.DataFrame([task["data"]["record"] for task in tasks]),
    ]
    for shown in [*exports, pd.DataFrame([cells], columns=names)]:
        assert len(shown.merge(ROWS[COLUMNS], on=COLUMNS)) == len(shown) > 0
    assert "<5" in set(exports[0]["crp"])


def test_long_and_right_to_left_cells_are_readable(page, site_of, address_of):
    arabic, note = "CT الصدر يظهر التهابا في الرئة", "She came in with a cough. " * 12
    visit(page, address_of(site_of(patients(300).assign(report=arabic, note=note), rounds=1)))
    expect(page.get_by_text(arabic)).to_have_css("direction", "rtl")
    assert page.get_by_text(note.strip()).bounding_box()["width"] > 500
    audit(page)
