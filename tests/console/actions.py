"""What a user does on the page."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def skip_to_next_poll(page):
    """It needs a page whose clock is Playwright's."""
    with page.expect_response("**/models"):
        page.clock.fast_forward(2000)


def choose_file(page, button, file):
    with page.expect_file_chooser() as chooser:
        press(page, button)
    chooser.value.set_files(file)


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def cells(page, label):
    """The text of a table's body, by row, once it is there."""
    rows = page.get_by_role("group", name=label, exact=True).locator("tbody tr")
    rows.first.wait_for(state="attached")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(x => x.textContent))")


def draw(page, *points):
    """One stroke, through points that are given as shares of the pad."""
    pad = page.get_by_label("Drawing pad").bounding_box()
    for number, (x, y) in enumerate(points):
        page.mouse.move(pad["x"] + x * pad["width"], pad["y"] + y * pad["height"])
        if number == 0:
            page.mouse.down()
    page.mouse.up()


def read_boxes(page, width):
    """Each box's label and corners as it lies on the screen, in pixels of a picture this wide."""
    frame = page.get_by_role("img", name="The picture that was sent").bounding_box()
    for box in page.locator(".box").all():
        at = box.bounding_box()
        x, y = at["x"] - frame["x"], at["y"] - frame["y"]
        corners = x, y, x + at["width"], y + at["height"]
        yield box.text_content().split()[0], [width / frame["width"] * one for one in corners]


def upload(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def run(page, text):
    card(page, "Input").locator("textarea:visible").first.fill(text)
    press(page, "Run")


def alert(page):
    return card(page, "Answer").get_by_role("alert")


def save(page, button):
    with page.expect_download() as download:
        press(page, button)
    return download.value.path().read_text("utf-8-sig")


def save_csv(page):
    return list(csv.DictReader(io.StringIO(save(page, "Save as CSV"))))


def run_copied(page, language, folder, **variables):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    press(page, language)
    for button in card(page, "The same call").get_by_role("button", name="Save").all():
        with page.expect_download() as download:
            button.click()
        download.value.save_as(folder / download.value.suggested_filename)
    press(page, "Copy")
    expect(page.get_by_text("Copied")).to_be_visible()
    script = page.evaluate("navigator.clipboard.readText()")
    command = ["sh" if language == "curl" else sys.executable, "-c", script]
    env = os.environ | {"no_proxy": "*"} | variables
    printed = subprocess.check_output(command, cwd=folder, env=env, text=True)
    assert not (folder / "ran").exists() and "ran\n" not in printed
    return json.loads(printed) if language == "curl" else printed
