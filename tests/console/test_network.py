"""What the Network view says of a model: its settings, its tasks and its layers' names."""

import json

import pytest
from playwright.sync_api import expect

import ndserve
from ndserve import layers
from tests.console.actions import card, cells
from tests.console.browser import DESKTOP, PHONE
from tests.support.graphs import random_stack
from tests.support.server import serving

LABELS = [f"label {number}" for number in range(1000)]
BRANCHES = [f"block14_separable_convolution_{number}_bn" for number in range(6)]
LONG = "encoder/" * 12 + "merged"


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "many").mkdir()
    random_stack([layers.Dense(len(LABELS))], (2,)).export(folder / "many/model.onnx")
    (folder / "many/labels.txt").write_text("\n".join(LABELS))
    (folder / "many/model.toml").write_text('[outputs.output]\nactivation = "softmax"')
    x = layers.Input((4,), name="x")
    merged = layers.Merge(name=LONG)([layers.Dense(4, name=name)(x) for name in BRANCHES])
    network = ndserve.Network([x], merged)
    network.randomize_weights(1)
    network.export(folder / "wide.onnx")
    with serving(folder) as server:
        yield server


def test_each_setting_has_its_source_and_many_labels_are_folded_away(visit):
    page = visit("many", "network")
    [key, _, source], activation = cells(page, "Settings")
    assert (key, source) == ("labels", "labels.txt")
    assert activation == ["outputs.output.activation", '"softmax"', "model.toml"]
    assert card(page, "Settings").bounding_box()["height"] < DESKTOP["height"] / 3
    page.get_by_text("1,000 values").click()
    assert json.loads(page.get_by_role("group", name="1,000 values").inner_text()) == LABELS
    assert card(page, "Settings").bounding_box()["height"] < DESKTOP["height"]


def test_tasks_refusals_and_optimizations_are_the_servers(visit, server):
    page = visit("many", "network")
    metadata = server.get("/models/many").json()
    expect(card(page, "Tasks")).to_contain_text("predict, classify, explain, backward")
    page.get_by_text("Why it refuses detect").click()
    expect(page.get_by_text(metadata["refusals"]["detect"])).to_be_visible()
    expect(card(page, "How it runs")).to_contain_text("Optimizationsnone")
    # Whether a rewrite applies depends on the processor, so this answer is made up.
    rewritten = metadata | {"optimizations": ["winograd"], "optimization_bytes": 2048}
    with page.route("**/models/many", lambda route: route.fulfill(json=rewritten)):
        page.reload()
        expect(card(page, "How it runs")).to_contain_text("winogradThey add 2,048 bytes")


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_wide_graph_opens_with_whole_names_at_full_size(visit, tab, screen):
    tab[0].set_viewport_size(screen)
    page = visit("wide", "network")
    expect(page.locator(".graph path")).to_be_attached()
    expect(page.locator(".node strong")).to_have_text(["x", *BRANCHES, LONG])
    assert page.locator(".node, .node strong").evaluate_all(
        """all => all.every(x => x.scrollWidth <= x.clientWidth && x.scrollHeight <= x.clientHeight
            && x.currentCSSZoom * parseFloat(getComputedStyle(x).fontSize) >= 12)"""
    )
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]
