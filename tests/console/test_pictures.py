"""Trying a model on a picture or a drawing."""

import io
import json
import re

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.console.actions import (
    alert,
    card,
    cells,
    choose_file,
    draw,
    press,
    read_boxes,
    save_csv,
    upload,
)
from tests.support.boxes import iou
from tests.support.paths import MODELS

SCENE = MODELS / "shapes/sample.png"
TRUE_BOXES = {x["label"]: x["box"] for x in json.loads(SCENE.with_suffix(".json").read_text())}
# How a picture is stored, if this orientation is to set it upright.
STORED = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    8: Image.Transpose.ROTATE_270,
}


def photo(kind, orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(SCENE).convert("RGB").transpose(STORED[orientation]).save(file, kind, exif=exif)
    return {"name": f"{orientation}.{kind}", "mimeType": f"image/{kind}", "buffer": file.getvalue()}


def drawn_boxes(page):
    return dict(read_boxes(page, Image.open(SCENE).width))


def pixels(image):
    rows = image.evaluate(
        """async image => {
            await image.decode();
            const small = new OffscreenCanvas(48, 36).getContext("2d");
            small.imageSmoothingQuality = "high";
            small.drawImage(image, 0, 0, 48, 36);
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
        assert [row["label"] for row in save_csv(page)] == [box["label"] for box in boxes]
        counts.add(len(boxes))
    assert len(counts) > 1


def test_a_turned_photo_of_any_format_is_shown_upright_under_its_boxes(visit):
    page = visit("shapes")
    upright = np.asarray(Image.open(SCENE).convert("RGB").resize((48, 36)))
    for kind, orientation in ("jpeg", 6), ("png", 8), ("webp", 5), ("tiff", 6):
        choose_file(page, "Choose a picture", file := photo(kind, orientation))
        expect(page.get_by_role("group", name="The call")).to_contain_text(file["name"])
        shown = pixels(page.get_by_role("img", name="The picture that was sent"))
        assert np.abs(shown - upright).mean() < 5, orientation
        found = drawn_boxes(page)
        assert all(iou(found[label], box) > 0.8 for label, box in TRUE_BOXES.items())


def test_ink_on_a_clear_ground_is_shown_as_the_model_gets_it(visit):
    page, ink = visit("digits", logs=[400]), Image.new("RGBA", (96, 72))
    press(page, "Picture")

    def send(colour):
        ink.paste(colour, (24, 0, 72, 72))
        ink.save(file := io.BytesIO(), "png")
        choose_file(page, "Choose a picture", upload("ink.png", file.getvalue()))

    send("black")
    expect(alert(page)).to_contain_text("nothing of the picture shows")
    send("red")
    seen = pixels(page.get_by_role("img", name="As the model saw it"))
    # The ground is black, and red's luma is 0.299.
    assert seen[18, 2].tolist() == [0, 0, 0] and seen[18, 24].tolist() == [76, 76, 76]
    expect(card(page, "Answer")).to_contain_text(re.compile("saw it, 28 . 28"))


def test_a_picture_model_with_no_settings_shows_the_lines_to_add(visit):
    page = visit("unscaled")
    press(page, "Picture")
    expect(card(page, "Input").get_by_text("[image]")).to_be_visible()


def test_a_digit_is_read_wherever_it_is_drawn(visit):
    page = visit("digits")
    best = page.locator(".ranking .label").first
    seven, one = np.array([(0, 0), (0.4, 0), (0.15, 0.5)]), np.array([(0.03, 0), (0, 0.5)])
    for digit, stroke in ("7", seven), ("1", one):
        for corner, size in ((0.65, 0.55), 0.7), ((0.05, 0.05), 1):
            press(page, "Clear")
            expect(best).to_be_hidden()
            draw(page, *(corner + size * stroke))
            expect(best).to_have_text(digit)
    page.get_by_label("Centre and scale it").uncheck()
    expect(best).not_to_have_text("1")


def test_a_file_that_is_no_picture_gets_the_servers_words(visit, server):
    page = visit("shapes", logs=[415])
    content = b"qoif" + bytes(40)
    choose_file(
        page, "Choose a picture", {"name": "a.qoi", "mimeType": "image/qoi", "buffer": content}
    )
    stated = {"content-type": "image/qoi"}
    words = server.post("/models/shapes/detect", content=content, headers=stated).json()["error"]
    expect(alert(page)).to_have_text(words)
    assert "Content-Type" not in words
    choose_file(page, "Choose a picture", upload("empty.png", b""))
    expect(alert(page)).to_have_text("empty.png is empty.")


def test_a_picture_and_a_drawn_digit_get_their_top_classes(visit):
    page = visit("digits")
    best = page.locator(".ranking .label").first
    draw(page, (0.28, 0.25), (0.72, 0.25), (0.45, 0.8))
    expect(best).to_have_text("7")
    press(page, "Clear")
    expect(best).to_be_hidden()
    draw(page, (0.52, 0.2), (0.48, 0.8))
    expect(best).to_have_text("1")
    press(page, "Picture")
    choose_file(page, "Choose a picture", MODELS / "digits/sample.png")
    expect(best).to_have_text("3")
    card(page, "Answer").locator("summary").click()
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

    tab_to(page.get_by_label("Find a model"))
    page.keyboard.type("digits")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("digits")
    tab_to(page.get_by_label("Drawing pad"))
    for key in ["ArrowUp"] * 6 + ["Space"] + ["ArrowDown"] * 12 + ["Space"]:
        page.keyboard.press(key)
    expect(page.locator(".ranking .label").first).to_have_text("1")
    tab_to(page.get_by_role("button", name="Copy"))
