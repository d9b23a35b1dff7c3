"""Heat maps."""

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.console.actions import card, choose_file, press
from tests.support.paths import MODELS

PIXELS = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 4, 1).data]"


def test_the_chosen_box_is_explained_over_the_picture(visit):
    page = visit("shapes")
    choose_file(page, "Choose a picture", MODELS / "shapes/sample.png")
    page.get_by_label("Threshold").fill("0.3")
    target, method = card(page, "Explanation").get_by_role("combobox").all()
    target.select_option(index=1)
    label = target.input_value().split(",")[0]
    for name in "Saliency", "Grad-CAM":
        method.select_option(label=name)
        expect(page.get_by_role("img", name="Heat map")).to_be_hidden()
        with page.expect_response("**/explain?*") as response:
            press(page, "Explain")
        assert f'"label":"{label}"' in response.value.headers["x-explanation"]
        assert "threshold=0.3" in response.value.url
        expect(page.get_by_role("img", name="Heat map")).to_be_visible()
    target.select_option(index=0)
    expect(page.get_by_role("img", name="Heat map")).to_be_hidden()


def test_a_picture_array_has_the_same_heat_with_its_batch_axis_or_without(visit, tmp_path):
    page, maps = visit("shapes"), []
    planes = np.asarray(Image.open(MODELS / "shapes/sample.png").convert("RGB").resize((96, 96)))
    planes = planes.transpose(2, 0, 1) / 255
    press(page, "Numbers")
    for name, array in ("batch.npy", planes[None]), ("alone.npy", planes):
        np.save(tmp_path / name, array)
        choose_file(page, "Choose a file for input", tmp_path / name)
        press(page, "Run")
        expect(page.locator(".box")).to_have_count(3)
        press(page, "Explain")
        heat = page.get_by_role("img", name="Heat map of input")
        maps.append(heat.evaluate("canvas => canvas.toDataURL()"))
        expect(card(page, "Explanation")).to_contain_text("summed over its channels")
    assert maps[0] == maps[1]


def test_the_heat_of_pasted_numbers_has_each_ones_size_and_sign(visit):
    page = visit("regression")
    page.get_by_role("textbox").fill("1, -2, 0, 4")
    press(page, "Run")
    page.get_by_label("By").select_option(label="Integrated gradients")
    with page.expect_response("**/explain?*") as response:
        press(page, "Explain")
    [values] = np.array(response.value.json()["attributions"]["input"]["data"])
    pixels = page.get_by_role("img", name="Heat map of input").evaluate(PIXELS)
    red, _, blue, alpha = np.reshape(pixels, (4, 4)).T
    np.testing.assert_allclose(alpha, 255 * np.abs(values) / np.abs(values).max(), atol=1)
    np.testing.assert_array_equal(np.sign(red - blue), np.sign(values))
