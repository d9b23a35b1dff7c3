"""What was entered is kept, and an answer to other input is marked as old."""

import pytest
from playwright.sync_api import expect

from tests.console.actions import card, cells, choose_file, draw, press, run
from tests.support.graphs import write_onnx
from tests.support.paths import MODELS
from tests.support.server import serving

pytestmark = pytest.mark.slow

OUTDATED = "The input has changed"


def open_model(page, name):
    page.get_by_role("navigation", name="Models").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def test_an_edit_marks_the_answer_and_takes_away_its_call_and_its_heat(visit):
    page = visit("regression")
    run(page, "[1, 2, 3, 4]")
    press(page, "Explain")
    old = [page.get_by_role("img", name="Heat map of input"), card(page, "The same call")]
    for part in old:
        expect(part).to_be_visible()
    expect(page.get_by_text(OUTDATED)).to_be_hidden()
    page.get_by_role("textbox").fill("[1, 2, 3, 5]")
    expect(page.get_by_text(OUTDATED)).to_be_visible()
    for part in old:
        expect(part).to_be_hidden()
    press(page, "Run")
    expect(card(page, "The same call")).to_contain_text("3, 5")
    expect(page.get_by_text(OUTDATED)).to_be_hidden()
    expect(old[0]).to_be_hidden()


def test_each_kind_of_input_is_there_after_another_model(visit):
    page = visit("digits")
    draw(page, (0.28, 0.25), (0.72, 0.25), (0.45, 0.8))
    press(page, "Picture")
    choose_file(page, "Choose a picture", MODELS / "digits/sample.png")
    open_model(page, "iris")
    page.get_by_label("petal_width").fill("0.3")
    open_model(page, "digits")
    press(page, "Run")
    expect(page.locator(".ranking .label").first).to_have_text("3")
    press(page, "Draw")
    press(page, "Run")
    expect(page.locator(".ranking .label").first).to_have_text("7")
    open_model(page, "iris")
    expect(page.get_by_label("petal_width")).to_have_value("0.3")


def test_the_input_outlasts_a_restart_with_another_model_file(visit, tmp_path):
    def write(operator):
        graph = f"g (float[N, 2] x) => (float[N, 2] {operator}) {{ {operator} = {operator}(x) }}"
        return write_onnx(tmp_path / "mine.onnx", graph)

    with serving(write("Neg")) as first:
        page = visit("mine", base=str(first.base_url.join("/")), logs=["ERR_CONNECTION", 503])
        run(page, "[3, -2]")
        assert cells(page, "Values of Neg") == [["0", "-3", "2"]]
    with serving(write("Abs"), "--port", first.base_url.port):
        expect(page.get_by_text("The answer appears here.")).to_be_visible()
        press(page, "Run")
        assert cells(page, "Values of Abs") == [["0", "3", "2"]]
