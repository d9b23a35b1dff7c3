"""Trying a model of named columns, of strings, or behind a DataVec process or word vectors."""

import json
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console.actions import card, cells, press, run_copied
from tests.server.http.test_pipelines import PROCESS
from tests.support import tables
from tests.support.server import serving
from tests.support.zips import write_classifier

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")

CLASSES = ("<b>leaves</b>", "it's $(touch ran)", "升级")
MODELS = ["pipeline", "forest", "tfidf", "adults", "words"]
WORD_SETTINGS = """[text]
vectors = "vectors.txt"
preprocessor = "none"
unit_vectors = false
pooling = "mean"
"""


@pytest.fixture(scope="module")
def tables_server(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    tables.write_pipeline(folder / "pipeline.onnx", CLASSES)
    tables.write_tfidf(folder / "tfidf.onnx", CLASSES)
    tables.write_forest(folder / "forest/model.onnx", CLASSES)
    (folder / "forest/model.toml").write_text('[table]\ncolumns = ["a", "b", "c", "d"]')
    for name, file, content, settings in [
        ("adults", "transform.json", json.dumps(PROCESS), ""),
        ("unread", "transform.json", json.dumps(PROCESS).replace("ConditionFilter", "Mine"), ""),
        ("words", "vectors.txt", "good 1 0\nbad 0 1\n", WORD_SETTINGS),
    ]:
        write_classifier(folder / name / "model.zip", classes=2)
        (folder / name / file).write_text(content)
        (folder / name / "model.toml").write_text(f'labels = ["no", "yes"]\n{settings}')
    with serving(folder, "--load-test") as server:
        yield server


@pytest.fixture
def open_model(visit, tables_server):
    return lambda *place, **options: visit(
        *place, base=str(tables_server.base_url.join("/")), **options
    )


def run(page, text):
    page.get_by_role("textbox").last.fill(text)
    press(page, "Run")


def test_records_get_their_labels_and_are_copied(open_model, tmp_path):
    labels, probabilities = tables.predict_pipeline(tables.RECORDS, CLASSES)
    page = open_model("pipeline")
    run(page, json.dumps(tables.RECORDS, sort_keys=True, indent=1, ensure_ascii=False))
    assert cells(page, "Values of output_label") == [["", *labels]]
    expect(page.locator(".ranking li:first-child .name")).to_have_text(labels)
    page.get_by_text("output_probability", exact=True).click()
    shown = np.array(cells(page, "Values of output_probability"), float)[:, 1:]
    np.testing.assert_allclose(shown, probabilities, atol=1e-4)
    expect(card(page, "Explanation")).to_be_hidden()
    assert run_copied(page, "curl", tmp_path)["outputs"]["output_label"]["data"] == labels
    assert all(label in run_copied(page, "Python", tmp_path) for label in labels)
    run(page, "age,plan\n59,basic")
    expect(card(page, "Answer").get_by_role("alert")).to_contain_text("not JSON")


def test_pasted_cells_never_lose_their_headings(open_model):
    page = open_model("forest")
    press(page, "Numbers")
    run(page, "d,c,b,a\n1,3,-2,0")
    expect(card(page, "Answer").get_by_role("alert")).to_contain_text("columns have names")
    run(page, "0,-2,3,1")
    [label], _ = tables.predict_forest([[0, -2, 3, 1]], CLASSES)
    assert cells(page, "Values of output_label") == [["", label]]


@pytest.mark.parametrize("model", ["adults", "unread"])
def test_pasted_cells_never_go_past_a_process(open_model, model):
    page = open_model(model)
    if model == "adults":
        press(page, "Numbers")
    run(page, "20,1")
    expect(card(page, "Answer").get_by_role("alert")).to_contain_text("transformed")


def test_texts_go_through_word_vectors(open_model):
    page = open_model("words")
    page.get_by_label("Texts").fill("good film\nbad")
    press(page, "Run")
    expect(page.locator(".ranking")).to_have_count(2)


def test_a_filtered_row_is_named_and_has_no_class(open_model):
    page = open_model("adults")
    run(page, json.dumps([{"fee": 1, "age": age} for age in (9, 20, 3)]))
    expect(card(page, "Answer").locator(".warning")).to_have_text(re.compile("Filtered.* 0, 2$"))
    expect(page.locator(".ranking:has(li)")).to_have_count(1)


@pytest.mark.parametrize("model", MODELS)
def test_the_sample_runs_and_loads_the_server(open_model, model):
    page = open_model(model)
    press(page, "Run a sample")
    expect(page.locator(".ranking li").first).to_be_visible()
    page.get_by_role("link", name="Network").click()
    assert cells(page, "Inputs")
    page.get_by_role("link", name="Traffic").click()
    page.get_by_label("Connections", exact=True).fill("2")
    page.get_by_label("Seconds each").fill("0.1")
    press(page, "Start")
    [[_, per_second, *_, failed]] = cells(page, "Load test")
    assert failed == "0" and per_second != "0"
    expect(card(page, "Live")).to_contain_text(re.compile(r"[1-9][\d,]* requests? .* 0 failed"))
