"""The list of models, and what is shown of each."""

import itertools

import pytest
from playwright.sync_api import Error, expect

from tests.console.actions import card, cells, press
from tests.console.browser import PHONE
from tests.console.repository import BLOCKS, ODD_INPUT, ODD_LABELS, ODD_LAYER, ODD_MODEL

# Whether any point along an edge lies inside a node, and which nodes each edge's ends touch.
SURVEY = """graph => {
    const boxes = [...graph.querySelectorAll(".node")].map(node => {
        const [left, top, width, height] = ["left", "top", "width", "height"].map(
            side => parseFloat(node.style[side]));
        return [node.querySelector("strong").textContent, left, top, left + width, top + height];
    });
    const edges = graph.querySelector("path").getAttribute("d").split(/(?=M)/).map(d => {
        const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
        path.setAttribute("d", d);
        return [0, 0.5, 1].map(share => path.getPointAtLength(share * path.getTotalLength()))
            .map(({x, y}) => [Math.round(x), Math.round(y)]);
    });
    return [boxes, edges];
}"""


def test_each_model_has_its_state_and_a_failed_one_the_servers_reason(visit, server):
    page = visit()
    links = page.get_by_role("navigation", name="Models").get_by_role("link")
    states = sorted(server.states().items())
    expect(links).to_have_text([f"{name} {x['state']}" for name, x in states])
    links.filter(has_text="broken").click()
    expect(page.locator("main").get_by_role("alert")).to_contain_text(
        server.states()["broken"]["error"]
    )
    links.filter(has_text="digits").click()
    expect(page.locator(".facts span")).to_have_text(
        ["version 1", server.get("/models/digits").json()["device"], "dl4j", "129,388 parameters"]
    )
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("broken")


def test_a_version_can_be_picked_and_a_foreign_file_has_no_layers(visit):
    page = visit("foreign")
    for version, answer in ("", "3"), ("1", "2"):
        page.get_by_label("Version").select_option(version)
        expect(page.locator(".facts")).to_contain_text(f"version {version or 2}")
        page.get_by_role("textbox").fill("1,0,0")
        press(page, "Run")
        assert cells(page, "Values of y") == [["0", answer, "0", "0"]]
    expect(page.get_by_role("group", name="The call")).to_contain_text("version=1")
    page.get_by_role("link", name="Network").click()
    expect(card(page, "Layers")).to_contain_text("no layers to draw")


def test_inputs_outputs_and_layers_have_their_shapes_and_parameters(visit):
    page = visit("digits", "network")
    shapes = "? x 784or ? x 1 x 28 x 28", "1 x 784"
    assert cells(page, "Inputs") == [["input", "float32", *map(times, shapes)]]
    assert cells(page, "Outputs") == [["output", "float32", times("? x 10"), times("1 x 10")]]
    second = page.locator(".node", has=page.get_by_text("conv2", exact=True))
    expect(second).to_contain_text(times("? x 50 x 8 x 8"))
    expect(second).to_contain_text(f"{50 * (20 * 5 * 5 + 1):,} params")


def times(text):
    return text.replace(" x ", " \N{MULTIPLICATION SIGN} ")


def test_a_large_branching_graph_is_wired_as_the_network_is_and_can_be_searched(visit, server):
    page = visit("residual", "network")
    expect(page.locator(".graph path")).to_be_attached()
    boxes, edges = page.locator(".graph").evaluate(SURVEY)
    for a, b in itertools.combinations(boxes, 2):
        assert a[3] <= b[1] or b[3] <= a[1] or a[4] <= b[2] or b[4] <= a[2], (a, b)
    # Three branches abreast, however deep it goes.
    assert max(box[3] for box in boxes) < 4 * (boxes[0][3] - boxes[0][1])
    for _, (x, y), _ in edges:
        assert not any(x1 < x < x2 and y1 < y < y2 for _, x1, y1, x2, y2 in boxes)

    tops = {(round((x1 + x2) / 2), y1): name for name, x1, y1, x2, _ in boxes}
    bottoms = {(round((x1 + x2) / 2), y2): name for name, x1, _, x2, y2 in boxes}
    lanes = {tuple(end): tuple(start) for start, _, end in edges if tuple(end) not in tops}

    def source(point):
        return bottoms.get(point) or source(lanes[point])

    drawn = [(source(tuple(a)), tops[tuple(b)]) for a, _, b in edges if tuple(b) in tops]
    layers = server.get("/models/residual").json()["layers"]
    assert sorted(drawn) == sorted((x, layer["name"]) for layer in layers for x in layer["inputs"])

    page.get_by_label("Find a layer").fill(f"b{BLOCKS - 1}_sum")
    expect(page.locator(".node.found")).to_be_in_viewport()


def test_names_stay_text(visit):
    page = visit(ODD_MODEL)
    expect(page.get_by_role("heading", level=1)).to_have_text(ODD_MODEL)
    press(page, "Run a sample")
    expect(page.locator(".ranking .label")).to_have_count(3)
    assert sorted(page.locator(".ranking .label").all_text_contents()) == sorted(ODD_LABELS)
    page.get_by_role("link", name="Network").click()
    expect(page.locator(".node strong")).to_contain_text([ODD_INPUT, ODD_LAYER])
    expect(page.locator(".layout").locator("img, script, b, i")).to_have_count(0)


def test_the_browser_is_told_to_refuse_markup_from_strings(visit):
    with pytest.raises(Error, match="TrustedHTML"):
        visit(logs=["TrustedHTML"]).evaluate("document.body.innerHTML = '<b>'")


def test_nothing_is_wider_than_a_phone_and_dark_mode_is_dark(visit):
    page = visit(ODD_MODEL)
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    press(page, "Run a sample")
    for view, title in ("Try it", "The same call"), ("Network", "Inputs"), ("Traffic", "Live"):
        page.get_by_role("link", name=view).click()
        expect(card(page, title)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    ground, ink = page.evaluate(
        """["backgroundColor", "color"].map(
            name => getComputedStyle(document.body)[name].match(/\\d+/g).map(Number))"""
    )
    assert max(ground) < 40 and min(ink) > 200


def test_a_digit_is_drawn_with_a_finger_and_the_page_stays_still(browser, server):
    with browser.new_page(viewport=PHONE, has_touch=True, is_mobile=True) as page:
        page.goto(str(server.base_url.join("/#model=digits")))
        pad = page.get_by_label("Drawing pad")
        pad.scroll_into_view_if_needed()
        box, touch = pad.bounding_box(), page.context.new_cdp_session(page)
        # The stroke goes upwards, as a swipe that scrolls does.
        for number, y in enumerate([0.8, 0.65, 0.5, 0.35, 0.2]):
            point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + y * box["height"]}
            kind = "touchMove" if number else "touchStart"
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        assert pad.bounding_box() == box
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        expect(page.locator(".ranking .label").first).to_have_text("1")
