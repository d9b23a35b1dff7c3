"""Trying a model on a picture or a drawing."""

import io
import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.console.actions import card, cells, choose_file, draw, press
from tests.support.boxes import iou
from tests.support.paths import MODELS

SCENE = MODELS / "shapes/sample.png"
TRUE_BOXES = {x["label"]: x["box"] for x in json.loads(SCENE.with_suffix(".json").read_text())}
# How a picture is stored, if this orientation is to set it upright.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def photo(kind, orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(SCENE).convert("RGB").transpose(STORED[orientation]).save(file, kind, exif=exif)
    return {"name": f"{orientation}.{kind}", "mimeType": f"image/{kind}", "buffer": file.getvalue()}


def drawn_boxes(page):
    """By label, in the scene's pixels, as they lie on the screen."""
    frame = page.get_by_role("img", name="The picture that was sent").bounding_box()
    scale = Image.open(SCENE).width / frame["width"]
    found = {}
    for box in page.locator(".box").all():
        at = box.bounding_box()
        x, y = at["x"] - frame["x"], at["y"] - frame["y"]
        corners = x, y, x + at["width"], y + at["height"]
        found[box.text_content().split()[0]] = [scale * corner for corner in corners]
    return found


def pixels(canvas):
    rows = canvas.evaluate(
        """canvas => {
            const small = new OffscreenCanvas(48, 36).getContext("2d");
            small.imageSmoothingQuality = "high";
            small.drawImage(canvas, 0, 0, 48, 36);
            return [...small.getImageData(0, 0, 48, 36).data];
        }"""
    )
    return np.reshape(rows, (36, 48, 4))[..., :3]


def test_a_dropped_picture_gets_its_boxes_and_the_threshold_is_live(visit, server):
    page = visit("shapes")
    dropped = page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "scene.png"));
            return transfer;
        }""",
        list(SCENE.read_bytes()),
    )
    page.get_by_text("Drop a picture here").dispatch_event("drop", {"dataTransfer": dropped})
    expect(page.locator(".box")).to_have_count(3)
    assert all(iou(box, TRUE_BOXES[label]) > 0.85 for label, box in drawn_boxes(page).items())

    counts = set()
    for threshold in "0.05", "0.95", "1":
        page.get_by_label("Threshold").fill(threshold)
        answer = server.post(
            f"/models/shapes/detect?threshold={threshold}", content=SCENE.read_bytes()
        )
        [boxes] = answer.json()["detections"]
        expect(page.locator(".swatch")).to_have_text([box["label"] for box in boxes])
        expect(page.locator(".box")).to_have_count(len(boxes))
        counts.add(len(boxes))
    assert len(counts) > 1


@pytest.mark.parametrize(
    ("kind", "orientations"), [("jpeg", [6]), ("png", [8]), ("webp", list(STORED))]
)
def test_a_turned_photo_is_shown_upright_under_its_boxes(visit, kind, orientations):
    page = visit("shapes")
    upright = np.asarray(Image.open(SCENE).convert("RGB").resize((48, 36)))
    for orientation in orientations:
        choose_file(page, "Choose a picture", file := photo(kind, orientation))
        expect(page.get_by_role("group", name="The call")).to_contain_text(file["name"])
        shown = pixels(page.get_by_role("img", name="The picture that was sent"))
        assert np.abs(shown - upright).mean() < 5, orientation
        found = drawn_boxes(page)
        assert all(iou(found[label], box) > 0.8 for label, box in TRUE_BOXES.items())


def test_a_picture_that_the_browser_cannot_show_still_gets_its_answer(visit):
    page = visit("shapes")
    choose_file(page, "Choose a picture", photo("tiff", 6))
    for label in TRUE_BOXES:
        expect(card(page, "Answer").get_by_role("table")).to_contain_text(label)


def test_a_file_that_is_no_picture_gets_the_servers_words(visit, server):
    page = visit("shapes", logs=[415])
    content = b"qoif" + bytes(40)
    choose_file(
        page, "Choose a picture", {"name": "a.qoi", "mimeType": "image/qoi", "buffer": content}
    )
    words = server.post("/models/shapes/detect", content=content).json()["error"]
    expect(card(page, "Answer").get_by_role("alert")).to_have_text(words)


def test_a_picture_and_a_drawn_digit_get_their_top_classes(visit):
    page = visit("digits")
    best = page.locator(".ranking .name").first
    draw(page, (0.28, 0.25), (0.72, 0.25), (0.45, 0.8))
    expect(best).to_have_text("7")
    press(page, "Clear")
    expect(best).to_be_hidden()
    draw(page, (0.52, 0.2), (0.48, 0.8))
    expect(best).to_have_text("1")
    press(page, "Picture")
    choose_file(page, "Choose a picture", MODELS / "digits/sample.png")
    expect(best).to_have_text("3")
    page.locator("summary").click()
    [[_, *scores]] = cells(page, "Values of output")
    assert np.argmax([float(score) for score in scores]) == 3


def test_a_model_is_chosen_and_a_digit_drawn_by_keyboard_alone(visit):
    page = visit("shapes")

    def tab_to(target):
        target.wait_for()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("target => target === document.activeElement"):
                return
        pytest.fail("Tab does not reach it")

    tab_to(link := page.get_by_role("link", name="digits"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("digits")
    expect(link).to_be_focused()
    tab_to(page.get_by_label("Drawing pad"))
    for key in ["ArrowUp"] * 6 + ["Space"] + ["ArrowDown"] * 12 + ["Space"]:
        page.keyboard.press(key)
    expect(page.locator(".ranking .name").first).to_have_text("1")
    tab_to(page.get_by_role("button", name="Copy"))
