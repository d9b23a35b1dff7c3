"""Heat maps."""

import numpy as np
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
        with page.expect_response("**/explain?*") as response:
            press(page, "Explain")
        assert f'"label":"{label}"' in response.value.headers["x-explanation"]
        assert "threshold=0.3" in response.value.url
        expect(page.get_by_role("img", name="Heat map")).to_be_visible()


def test_the_heat_of_pasted_numbers_has_each_ones_size_and_sign(visit):
    page = visit("regression")
    page.get_by_role("textbox").fill("1 -2 0 4")
    press(page, "Run")
    page.get_by_label("By").select_option(label="Integrated gradients")
    with page.expect_response("**/explain?*") as response:
        press(page, "Explain")
    [values] = np.array(response.value.json()["attributions"]["input"]["data"])
    pixels = page.get_by_role("img", name="Heat map of input").evaluate(PIXELS)
    red, _, blue, alpha = np.reshape(pixels, (4, 4)).T
    np.testing.assert_allclose(alpha, 255 * np.abs(values) / np.abs(values).max(), atol=1)
    np.testing.assert_array_equal(np.sign(red - blue), np.sign(values))
