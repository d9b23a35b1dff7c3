"""The page follows a server whose models change, and one that stops answering."""

import shutil
import signal

import pytest
from playwright.sync_api import expect

from tests.console.actions import card, cells, press, skip_to_next_poll
from tests.console.browser import DESKTOP, Watch
from tests.support.server import serving, wait_until
from tests.support.zips import write_classifier

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in "grows", "changes", "shrinks", "tested", "steady":
        for number in "12":
            add_version(folder / name, number)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "--load-test", "--watch", "--watch-seconds", 0.05) as server:
        yield server


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(viewport=DESKTOP)
    page.clock.install()
    yield page, Watch(page)
    page.close()


def add_version(model, number):
    (model / number).mkdir(parents=True, exist_ok=True)
    return write_classifier(model / number / "model.zip")


def wait_for_versions(server, name, *states):
    wait_until(lambda: tuple(x["state"] for x in server.states()[name]["versions"]) == states)


def badge(page):
    return page.locator("main header .state")


def test_a_model_is_stale_while_its_newest_version_is_broken(visit, server, folder):
    page = visit("grows")
    expect(badge(page)).to_have_text("ready")
    (folder / "grows/3").mkdir()
    (folder / "grows/3/model.zip").write_bytes((folder / "grows/2/model.zip").read_bytes()[:200])
    wait_until(lambda: server.metric("model_stale", model="grows"))
    skip_to_next_poll(page)
    expect(badge(page)).to_have_text("stale")
    expect(page.locator("main")).to_contain_text("A stale model answers from its older files")
    expect(page.get_by_role("alert")).to_contain_text("Version 3 failed to load")
    press(page, "1 stale")
    listed = page.get_by_role("navigation", name="Models").get_by_role("link")
    expect(listed).to_have_text(["grows stale"])
    add_version(folder / "grows", "3")
    wait_for_versions(server, "grows", "ready", "ready", "ready")
    skip_to_next_poll(page)
    expect(badge(page)).to_have_text("ready")
    expect(page.locator(".facts")).to_contain_text("version 3")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_changed_settings_are_shown_even_if_the_revision_stays(visit, server, folder):
    page = visit("changes", "network")
    expect(card(page, "How it runs")).to_contain_text("Batchingon")

    def metadata():
        return server.get("/models/changes").json()

    revision = metadata()["revision"]
    (folder / "changes/model.toml").write_text("batching = false")
    wait_until(lambda: not metadata()["batching"])
    assert metadata()["revision"] == revision
    skip_to_next_poll(page)
    expect(card(page, "How it runs")).to_contain_text("off, since the setting batching is false")
    page.get_by_label("Find a layer").focus()
    (folder / "changes/labels.txt").write_text("a\nb\nc")
    wait_until(lambda: metadata()["labels"])
    skip_to_next_poll(page)
    assert cells(page, "Settings") == [["labels", '["a", "b", "c"]', "labels.txt"]]
    expect(page.get_by_role("heading", level=1)).to_be_focused()


def test_a_picked_version_that_is_deleted_gives_way_to_the_default(visit, server, folder):
    page = visit("shrinks")
    page.get_by_label("Version").select_option("1")
    expect(page.locator(".facts")).to_contain_text("version 1")
    shutil.rmtree(folder / "shrinks/1")
    wait_for_versions(server, "shrinks", "ready")
    skip_to_next_poll(page)
    expect(page.locator("main")).to_contain_text("The server has no version 1")
    expect(page.locator(".facts")).to_contain_text("version 2")
    expect(card(page, "Input")).to_be_visible()
    assert "version" not in page.url


def test_the_page_follows_a_model_that_is_unloaded_and_loaded(visit, server):
    page = visit("steady")
    expect(page.get_by_role("heading", level=1)).to_have_text("steady")
    server.post("/v2/repository/models/steady/unload").raise_for_status()
    try:
        skip_to_next_poll(page)
        expect(page.locator("main")).to_contain_text("No model is named")
    finally:
        server.post("/v2/repository/models/steady/load").raise_for_status()
    skip_to_next_poll(page)
    expect(card(page, "Input")).to_be_visible()


def test_a_load_test_outlives_a_new_version_and_a_look_at_another_model(visit, server, folder):
    page = visit("tested", "traffic")
    # The test's answer is held back, so that the test is still running at each step below.
    held = []
    with page.route("**/load-test", lambda route: held.append(route)):
        page.get_by_label("Connections", exact=True).fill("1")
        page.get_by_label("Seconds each").fill("0.1")
        press(page, "Start")
        add_version(folder / "tested", "3")
        wait_for_versions(server, "tested", "ready", "ready", "ready")
        skip_to_next_poll(page)
        expect(page.locator(".facts")).to_contain_text("version 3")
        expect(card(page, "Load test")).to_contain_text("Running")
        page.get_by_role("link", name="steady").click()
        expect(page.get_by_role("button", name="Start")).to_be_visible()
        page.go_back()
        expect(card(page, "Load test")).to_contain_text("Running")
        held[0].continue_()
    assert [row[0] for row in cells(page, "Load test")] == ["1"]
    expect(card(page, "Load test")).to_contain_text("This test of version 3")


def test_a_server_that_hangs_gets_a_warning_and_no_live_figures(visit, server):
    page = visit("steady", "traffic")
    rate = card(page, "Live").locator("figcaption strong").first
    expect(card(page, "Live")).to_contain_text("since the server started")
    skip_to_next_poll(page)
    expect(rate).to_have_text("0")
    green = badge(page).evaluate("x => getComputedStyle(x).color")
    server.process.send_signal(signal.SIGSTOP)
    try:
        with page.expect_request("**/models"), page.expect_request("**/metrics"):
            page.clock.fast_forward(2000)
        page.clock.fast_forward(8000)
        expect(page.get_by_role("alert")).to_contain_text("did not answer within 8 s")
        expect(rate).to_have_text("\N{EN DASH}")
        expect(badge(page)).not_to_have_css("color", green)
    finally:
        server.process.send_signal(signal.SIGCONT)
    skip_to_next_poll(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(badge(page)).to_have_css("color", green)
    expect(card(page, "Live")).to_contain_text("since the server started")


def test_a_model_that_was_opened_during_an_outage_recovers(visit):
    page = visit("changes", logs=[502])
    expect(card(page, "Input")).to_be_visible()
    with page.route("**/models{,/*}", lambda route: route.fulfill(status=502, body="<html>")):
        page.get_by_role("link", name="steady").click()
        expect(page.locator("main").get_by_role("alert")).to_contain_text("502")
        skip_to_next_poll(page)
        expect(page.locator("#connection")).to_contain_text("The states below are from")
    skip_to_next_poll(page)
    expect(card(page, "Input")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
