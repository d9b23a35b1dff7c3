"""Trying a model of text."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console.actions import card, cells, press, run_copied, save_csv
from tests.support.encoders import LABELS, sigmoid, write_encoder
from tests.support.server import serving

pytestmark = pytest.mark.slow

TEXTS = ["<b>hello</b>", 'it\'s $(touch ran) "é" \\ 🙂', "every bird sang " * 12]


@pytest.fixture(scope="module")
def encoders(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    heads = {"embed": None, "classes": "classes", "rerank": "rerank", "tokens": "tokens"}
    made = {name: write_encoder(folder / name, head) for name, head in heads.items()}
    (folder / "embed/model.toml").write_text('[text.prompts]\nnice = "good "')
    return made


@pytest.fixture(scope="module")
def texts_server(encoders):
    with serving(encoders["embed"].folder.parent) as server:
        yield server


@pytest.fixture
def open_model(visit, texts_server):
    def open_model(name):
        page = visit(name, base=str(texts_server.base_url.join("/")))
        page.get_by_role("textbox", name="Texts").fill("\n".join(TEXTS))
        return page

    return open_model


def test_vectors_are_shown_copied_and_counted(open_model, encoders, texts_server, tmp_path):
    want = np.array([encoders["embed"].embed(f"good {text}") for text in TEXTS])
    page = open_model("embed")
    page.get_by_label("Prompt").select_option("nice")
    press(page, "Run")
    units = want / np.linalg.norm(want, axis=1, keepdims=True)
    likeness = np.array([row[2:] for row in cells(page, "Likeness")], float)
    np.testing.assert_allclose(likeness, units @ units.T, atol=0.0051)
    assert [row["text"] for row in save_csv(page)] == TEXTS
    card(page, "Answer").locator("summary").click()
    shown = np.array(cells(page, "Values of embeddings"), float)[:, 1:]
    np.testing.assert_allclose(shown, want, atol=1e-4)
    expect(page.get_by_text("Cut to 32 tokens: row 2")).to_be_visible()
    copied = run_copied(page, "curl", tmp_path)["embeddings"]["data"]
    np.testing.assert_allclose(copied, want, atol=1e-5)
    printed = re.findall(r"-?\d\.\d*(?:e-?\d+)?", run_copied(page, "Python", tmp_path))
    np.testing.assert_allclose(np.array(printed, float), want.ravel(), atol=1e-5)
    counted = page.evaluate(
        """async (text) => (await import("./console/metrics.js")).readCounters(text, "embed")""",
        texts_server.get("/metrics").text,
    )
    assert counted["requests"] == 3


def test_documents_are_ranked_and_stay_text(open_model, encoders, tmp_path):
    scores = sigmoid(np.ravel([encoders["rerank"].logits(("old river", x)) for x in TEXTS]))
    order = np.argsort(-scores).tolist()
    page = open_model("rerank")
    page.get_by_role("textbox", name="Query").fill("old river")
    press(page, "Run")
    expect(page.locator(".ranking .label")).to_have_text([TEXTS[n] for n in order])
    saved = [(int(row["index"]), row["truncated"]) for row in save_csv(page)]
    assert saved == [(n, "1" if n == 2 else "0") for n in order]
    assert [x["index"] for x in run_copied(page, "curl", tmp_path)["results"]] == order
    printed = re.findall(r"relevance_score=([\d.]+)", run_copied(page, "Python", tmp_path))
    assert [*map(float, printed)] == pytest.approx(scores[order], abs=1e-5)


def test_pairs_get_their_classes(open_model, encoders, tmp_path):
    best = [LABELS[encoders["classes"].logits(("hello", x)).argmax()] for x in TEXTS]
    page = open_model("classes")
    page.get_by_label("First of each pair").fill("hello")
    press(page, "Run")
    _, texts, labels, *_ = zip(*cells(page, "Classes"), strict=True)
    assert (list(texts), list(labels)) == (TEXTS, best)
    assert re.findall(r"label='(\w+)'", run_copied(page, "Python", tmp_path))[::3] == best


@pytest.mark.parametrize(
    ("name", "shown"),
    [("rerank", "morning train"), ("tokens", "logits 8 × 32 × 3")],  # noqa: RUF001
)
def test_the_sample_runs(open_model, name, shown):
    page = open_model(name)
    press(page, "Run a sample")
    expect(card(page, "Answer")).to_contain_text(shown)
