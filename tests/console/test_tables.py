"""Trying a model of named columns, of strings, or behind a DataVec process or word vectors."""

import csv
import io
import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console.actions import alert, card, cells, press, run, run_copied, save_csv
from tests.server.http.test_pipelines import PROCESS
from tests.support import tables
from tests.support.server import serving
from tests.support.zips import write_classifier

pytestmark = pytest.mark.slow

CLASSES = ("<b>leaves</b>", "=it's $(touch ran)", "升级")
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


def write_csv(records, delimiter=","):
    file = io.StringIO()
    writer = csv.DictWriter(file, sorted(records[0], reverse=True), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue()


def read_classes(page, output="output_probability"):
    return [row[1] for row in cells(page, f"Classes of {output}")]


def test_a_form_gets_its_rows_label_and_a_wrong_cell_is_named(open_model, tmp_path):
    page = open_model("pipeline", logs=[400])
    labels, _ = tables.predict_pipeline(tables.RECORDS, CLASSES)
    expect(fields := page.locator(".record input")).to_have_count(len(tables.COLUMNS))
    for record, label in zip(tables.RECORDS, labels, strict=True):
        for field, cell in zip(fields.all(), record.values(), strict=True):
            field.fill("" if cell is None else str(cell))
        press(page, "Run")
        expect(page.locator(".ranking .label").first).to_have_text(label)
    assert label in run_copied(page, "Python", tmp_path)
    page.get_by_label("age", exact=True).fill("59 years")
    press(page, "Run")
    expect(alert(page)).to_contain_text(re.compile("'age'.*'59 years'"))


def test_a_pasted_table_gets_a_class_for_each_row_and_saves_them_as_text(open_model):
    records = tables.RECORDS * 50
    labels, probabilities = tables.predict_pipeline(records, CLASSES)
    page = open_model("pipeline")
    press(page, "Table")
    run(page, write_csv(records, "\t"))
    assert read_classes(page) == labels
    saved = save_csv(page)
    assert [row["top1_label"] for row in saved] == [re.sub("^=", "'=", x) for x in labels]
    assert any(label.startswith("=") for label in labels)
    got = [[row[f"output_probability_{name}"] for name in CLASSES] for row in saved]
    np.testing.assert_allclose(np.array(got, float), probabilities, atol=1e-5)


def test_records_get_their_labels_and_are_copied(open_model, tmp_path):
    labels, _ = tables.predict_pipeline(tables.RECORDS, CLASSES)
    page = open_model("pipeline")
    press(page, "JSON")
    run(page, json.dumps(tables.RECORDS, sort_keys=True, indent=1))
    assert read_classes(page) == labels
    expect(card(page, "Explanation")).to_be_hidden()
    assert run_copied(page, "curl", tmp_path)["outputs"]["output_label"]["data"] == labels
    printed = run_copied(page, "Python", tmp_path)
    assert all(label in printed for label in labels)
    run(page, "age,plan\n59,basic")
    expect(alert(page)).to_contain_text("not JSON")


def test_pasted_cells_go_by_their_headings(open_model):
    page = open_model("forest")
    press(page, "Table")
    run(page, "d,c,b,a\n1,3,-2,0")
    [label], _ = tables.predict_forest([[0, -2, 3, 1]], CLASSES)
    page.locator("summary", has_text="output_label").click()
    assert cells(page, "Values of output_label") == [["0", label]]


def test_pasted_cells_never_go_past_a_process_that_cannot_be_read(open_model):
    page = open_model("unread", logs=[400])
    run(page, "20,1")
    expect(alert(page)).to_contain_text("transformed")


@pytest.mark.parametrize("model", ["words", "tfidf"])
def test_texts_get_their_classes(open_model, model):
    page = open_model(model)
    run(page, "good film\nbad")
    assert [row[1] for row in cells(page, "Classes")] == ["good film", "bad"]


def test_a_filtered_row_is_named_and_has_no_class(open_model):
    page = open_model("adults")
    press(page, "Table")
    run(page, write_csv([{"fee": 1, "age": age} for age in (9, 20, 3)]))
    expect(card(page, "Answer").get_by_text("Filtered out")).to_have_text(re.compile(" 0, 2$"))
    assert [bool(label) for label in read_classes(page, "output")] == [False, True, False]
    assert [row["filtered"] for row in save_csv(page)] == ["1", "0", "1"]


def test_an_explanation_names_its_row_and_its_features(open_model):
    page = open_model("adults")
    press(page, "Table")
    run(page, write_csv([{"fee": 1, "age": age} for age in (20, 30)]))
    press(page, "Explain")
    expect(card(page, "Explanation")).to_contain_text("row 0 of 2")
    assert sorted(name for name, _ in cells(page, "Attributions")) == ["age", "fee"]


@pytest.mark.parametrize("model", MODELS)
def test_the_sample_runs_and_loads_the_server(open_model, tables_server, model):
    page = open_model(model)
    press(page, "Run a sample")
    expect(card(page, "The same call")).to_be_visible()
    page.get_by_role("link", name="Network").click()
    assert cells(page, "Inputs")
    page.get_by_role("link", name="Traffic").click()
    page.get_by_label("Connections", exact=True).fill("2")
    page.get_by_label("Seconds each").fill("0.1")
    press(page, "Start")
    [[_, per_second, *_, failed]] = cells(page, "Load test")
    assert failed == "0" and per_second != "0"
    refused = int(tables_server.metric("requests_total", model=model, code="400"))
    counts = re.compile(rf"[1-9][\d,]* requests? .* {refused} failed")
    expect(card(page, "Live")).to_contain_text(counts)
