"""What the Copy button gives is run, in a folder with the files that the page was given."""

import json
import re
import shutil
from ast import literal_eval
from base64 import b64decode

import numpy as np
import pytest
from playwright.sync_api import expect

import ndserve
from tests.console.actions import card, cells, choose_file, draw, press, run, run_copied
from tests.console.repository import ODD_INPUT, ODD_MODEL, two_inputs
from tests.support.paths import MODELS

pytestmark = pytest.mark.slow

ODD_FILE = 'it\'s $(touch ran) "x";é'


def test_a_picture_with_an_odd_name_is_detected_at_the_chosen_threshold(visit, tmp_path):
    page = visit("shapes")
    file = shutil.copy(MODELS / "shapes/sample.png", tmp_path / f"{ODD_FILE}.png")
    choose_file(page, "Choose a picture", file)
    page.get_by_label("Threshold").fill("0.95")
    labels = [row[0] for row in cells(page, "Boxes")]
    assert 0 < len(labels) < 3
    [boxes] = run_copied(page, "curl", tmp_path)["detections"]
    assert [box["label"] for box in boxes] == labels
    assert re.findall(r"label='(\w+)'", run_copied(page, "Python", tmp_path)) == labels


def test_a_drawing_can_be_saved_for_its_call(visit, tmp_path):
    page = visit("digits")
    draw(page, (0.28, 0.25), (0.72, 0.25), (0.45, 0.8))
    assert run_copied(page, "curl", tmp_path)["top"]["output"][0][0]["label"] == "7"


def test_several_inputs_from_a_file_and_a_paste_give_the_networks_numbers(visit, tmp_path):
    series, profile = np.random.default_rng(0).normal(size=(1, 2, 5)), [[0.5, -1, 2]]
    mask = [[1, 1, 1, 0, 0]]
    inputs = {"series": series, ODD_INPUT: profile, "series_mask": mask}
    [want] = ndserve.load(two_inputs()).predict(inputs)["kind"]
    np.save(tmp_path / f"{ODD_FILE}.npy", np.asfortranarray(series))

    page = visit(ODD_MODEL)
    choose_file(page, "Choose a file for series", tmp_path / f"{ODD_FILE}.npy")
    page.get_by_role("textbox", name=ODD_INPUT).fill("0.5\t-1\t2")
    page.get_by_role("textbox", name="series_mask").fill(str(mask))
    press(page, "Run")
    card(page, "Answer").locator("summary").click()
    assert np.array(cells(page, "Values of kind"), float)[0, 1:] == pytest.approx(want, rel=1e-4)
    assert run_copied(page, "curl", tmp_path)["outputs"]["kind"]["data"][0] == pytest.approx(want)
    [printed] = literal_eval(run_copied(page, "Python", tmp_path))["outputs"]["kind"]["data"]
    assert printed == pytest.approx(want)

    page.get_by_role("textbox", name=ODD_INPUT).fill(str(profile))
    run(page, str(series.tolist()))
    scores = re.findall(r"score=([\d.]+)", run_copied(page, "Python", tmp_path))
    assert list(map(float, scores)) == pytest.approx(sorted(want, reverse=True))


def test_two_files_of_one_name_stay_two(visit, tmp_path):
    page = visit("minus")
    for name, values in ("a", [[5, 7]]), ("b", [[1, 2]]):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "data.npy", values)
        choose_file(page, f"Choose a file for {name}", tmp_path / name / "data.npy")
    press(page, "Run")
    assert run_copied(page, "curl", tmp_path / "a")["outputs"]["c"]["data"] == [[4, 5]]
    assert "[[4., 5.]]" in run_copied(page, "Python", tmp_path / "a")


def test_pasted_cells_are_copied_as_they_are(visit, tmp_path):
    page = visit("same")
    run(page, '@a;it\'s $(touch ran);"c\\";größe\n4,5;3;2;1')
    want = {"dtype": "float32", "shape": [1, 4], "data": [[4.5, 3, 2, 1]]}
    assert run_copied(page, "curl", tmp_path)["outputs"]["y"] == want
    assert literal_eval(run_copied(page, "Python", tmp_path))["outputs"]["y"] == want


def test_large_inputs_go_through_files(visit, tmp_path):
    page = visit("wide")
    press(page, "Run a sample")
    answer = run_copied(page, "curl", tmp_path)["outputs"]["y"]["data"]
    sample = b64decode(json.loads((tmp_path / "sample-1.json").read_text())["data"])
    np.testing.assert_array_equal(np.float32(answer).ravel(), -np.frombuffer(sample, "float32"))

    rows = np.arange(9000).reshape(-1, 3)
    page.get_by_role("link", name="foreign").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("foreign")
    page.get_by_role("textbox").fill(str(rows.tolist()))
    press(page, "Run")
    assert run_copied(page, "curl", tmp_path)["outputs"]["y"]["data"] == (3 * rows).tolist()
    assert (tmp_path / "request.json").exists()
