"""A long list of models, most of them idle: by mouse, by keyboard and by touch."""

import pytest
from playwright.sync_api import expect

from tests.console.actions import card, press, skip_to_next_poll
from tests.console.browser import DESKTOP, PHONE, Watch
from tests.support.server import serving
from tests.support.zips import write_affine

LONG = "a-name-that-is-far-too-long-for-one-line-" + "x" * 40
NUMBERED = [f"model-{number}" for number in range(1, 30)]
BROKEN = ["broken", "wrecked"]
SORTED = [LONG, "broken", *NUMBERED, "Upper", "wrecked"]


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    """It has room for one model in memory."""
    first, second = (tmp_path_factory.mktemp("models") for _ in range(2))
    for name in [*NUMBERED, "Upper"]:
        write_affine(first / f"{name}.zip")
    whole = write_affine(second / f"{LONG}.zip").read_bytes()
    for name in BROKEN:
        (first / f"{name}.zip").write_bytes(whole[:200])
    with serving(first, second, "--model-memory", "0.7MiB") as server:
        for name in BROKEN:
            assert server.get(f"/models/{name}").status_code == 503
        yield server


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(viewport=DESKTOP, has_touch=True)
    page.clock.install()
    yield page, Watch(page)
    page.close()


def links(page):
    return page.get_by_role("navigation", name="Models").get_by_role("link")


def names(page):
    return links(page).locator("span:first-child")


def heading(page):
    return page.get_by_role("heading", level=1)


def test_looking_loads_no_idle_model_and_a_button_does(visit, server):
    loads = server.metric("load_seconds_count")
    page = visit()
    links(page).filter(has_text="model-20").click()
    expect(page.locator("main")).to_contain_text("An idle model is not in memory")
    skip_to_next_poll(page)
    assert server.metric("load_seconds_count") == loads
    assert server.states()["model-20"]["state"] == "idle"
    press(page, "Load it")
    expect(card(page, "Input")).to_be_visible()
    expect(heading(page)).to_be_focused()
    assert server.metric("load_seconds_count") == loads + 1


def test_an_evicted_model_keeps_its_page_and_opens_without_a_load(visit, server):
    server.predict("model-1", {"input": [[1.0, 2.0]]})
    page = visit("model-1", "network")
    badge = page.locator("main header .state")
    expect(badge).to_have_text("ready")
    card(page, "Inputs").evaluate("x => x.dataset.kept = 'yes'")
    server.predict("model-2", {"input": [[1.0, 2.0]]})
    skip_to_next_poll(page)
    expect(badge).to_have_text("idle")
    expect(card(page, "Inputs")).to_have_attribute("data-kept", "yes")
    page.reload()
    expect(card(page, "Inputs")).to_be_visible()
    assert server.states()["model-1"]["state"] == "idle"


def test_the_list_is_sorted_and_has_whole_names_counts_and_filters(visit, server):
    server.predict("model-2", {"input": [[1.0, 2.0]]})
    page = visit()
    expect(names(page)).to_have_text(SORTED)
    assert (
        links(page)
        .locator("span")
        .evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth)")
    )
    # The first model that is in memory is shown, since showing it costs nothing.
    expect(heading(page)).to_have_text("model-2")
    filters = page.get_by_role("group", name="States").get_by_role("button")
    expect(filters).to_have_text(["1 ready", "30 idle", "2 failed"])
    press(page, "2 failed")
    expect(names(page)).to_have_text(BROKEN)
    press(page, "30 idle")
    expect(page.get_by_role("navigation", name="Models")).to_contain_text("is not in memory")
    page.get_by_label("Find a model").fill("UP")
    expect(names(page)).to_have_text(["Upper"])
    page.get_by_label("Find a model").fill("wreck")
    expect(page.get_by_text("No model matches")).to_be_visible()
    press(page, "30 idle")
    expect(names(page)).to_have_text(["wrecked"])


def test_the_last_model_opens_in_view_from_the_foot_of_a_page(visit, server):
    server.predict("model-2", {"input": [[1.0, 2.0]]})
    page = visit("model-2", "network")
    page.set_viewport_size(DESKTOP | {"height": 400})
    card(page, "How it runs").scroll_into_view_if_needed()
    links(page).last.click()
    expect(heading(page)).to_have_text("wrecked")
    for part in heading(page), page.get_by_role("alert"):
        expect(part).to_be_in_viewport(ratio=1)
    expect(links(page).last).to_be_in_viewport()


def test_the_keyboard_skips_the_list_or_moves_in_it_and_the_focus_follows(visit):
    page = visit("broken")
    expect(heading(page)).to_have_text("broken")

    def hit(*keys):
        for key in keys:
            page.keyboard.press(key)

    hit("Tab")
    expect(page.get_by_role("link", name="Skip to the model")).to_be_in_viewport()
    hit("Enter")
    expect(heading(page)).to_be_focused()
    assert "model=broken" in page.url
    hit("Shift+Tab")
    expect(links(page).filter(has_text="broken")).to_be_focused()
    hit("End", "ArrowUp")
    skip_to_next_poll(page)
    hit("Enter")
    expect(heading(page)).to_have_text("Upper")
    expect(heading(page)).to_be_focused()
    page.get_by_label("Find a model").fill("wreck")
    hit("Enter")
    expect(heading(page)).to_have_text("wrecked")
    expect(heading(page)).to_be_focused()


def test_the_focus_follows_when_a_poll_is_first_to_see_the_new_address(visit):
    page = visit("broken")
    expect(heading(page)).to_have_text("broken")
    # Unlike a click, this sends no event.
    links(page).filter(has_text="Upper").evaluate("(link) => history.pushState({}, '', link.href)")
    skip_to_next_poll(page)
    expect(heading(page)).to_have_text("Upper")
    expect(heading(page)).to_be_focused()


def test_on_a_phone_the_list_opens_at_a_tap_and_closes_on_the_chosen_model(visit):
    page = visit("broken")
    page.set_viewport_size(PHONE)
    opener = page.get_by_role("button", name="33 models")
    expect(opener).to_contain_text("2 failed")
    expect(links(page)).to_have_count(0)
    opener.tap()
    expect(links(page)).to_have_count(len(SORTED))
    assert page.locator("html, nav, nav ul").evaluate_all(
        "all => all.every(x => x.scrollWidth <= x.clientWidth)"
    )
    links(page).last.tap()
    expect(heading(page)).to_have_text("wrecked")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(links(page)).to_have_count(0)
