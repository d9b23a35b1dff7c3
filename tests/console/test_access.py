"""Keys, and addresses with a prefix: of an app that is mounted, and of a proxy."""

import shutil
import socket
import threading

import pytest
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect

import ndserve
from tests.console.actions import card, cells, press, run_copied


@pytest.fixture(params=["proxied", "mounted"])
def prefix(request):
    """The page cannot tell the two apart, and the load test's case below is a mounted one."""
    if request.param == "mounted" and not request.config.getoption("--long"):
        pytest.skip("needs --long")
    return request.param


@pytest.fixture(scope="module")
def origin(folder):
    inner = ndserve.create_app(folder / "foreign", api_keys=["api-key"], admin_keys=["admin-key"])
    outer = FastAPI()
    outer.mount("/mounted", inner)

    async def app(scope, receive, send):
        """As a proxy does, it strips the prefix and tells the app nothing of it."""
        path = scope["path"].removeprefix("/proxied")
        target = outer if path == scope["path"] else inner
        await target(scope | {"path": path, "raw_path": path.encode()}, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def give_key(page, title, key):
    expect(page.get_by_role("dialog", name=title).locator("input")).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")


def test_it_asks_for_the_key_until_it_is_right_and_works_under_a_prefix(prefix, visit, origin):
    page = visit(base=f"{origin}/{prefix}/", logs=[401])
    give_key(page, "API key", "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("the API key is not valid")
    give_key(page, "API key", " api-key ")
    expect(card(page, "Input")).to_be_visible()
    page.reload()
    page.get_by_role("textbox").fill("1 2 3")
    press(page, "Run")
    assert cells(page, "Values of y") == [["0", "3", "6", "9"]]
    page.get_by_role("link", name="Traffic").click()
    expect(card(page, "Live")).to_contain_text("since the server started")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_copied_call_has_the_prefix_and_takes_the_key_from_outside(visit, origin, tmp_path):
    page = visit(base=f"{origin}/proxied/", logs=[401])
    give_key(page, "API key", "api-key")
    page.get_by_role("textbox", name="float32").fill("1 2 nan")
    press(page, "Run")
    answer = run_copied(page, "curl", tmp_path, NDSERVE_API_KEY="api-key")
    assert answer["outputs"]["y"]["data"] == [[3, 6, None]]
    assert "api-key" not in page.content()
    assert "[[ 3.,  6., nan]]" in run_copied(page, "Python", tmp_path, NDSERVE_API_KEY="api-key")
    assert "api-key" not in page.content()


def test_the_key_can_be_declined_and_a_load_test_asks_for_the_admin_key(visit, origin):
    page = visit("foreign", "traffic", f"{origin}/mounted/", logs=[401, 403])
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("alert")).to_contain_text("needs an API key")
    press(page, "Key")
    give_key(page, "API key", "api-key")
    press(page, "Start")
    give_key(page, "Admin key", "admin-key")
    expect(card(page, "Load test").get_by_role("alert")).to_have_text(
        "load tests are off; start the server with `ndserve serve --load-test`"
    )


def test_the_docs_page_works_offline_and_calls_under_the_prefix(prefix, visit, origin):
    page = visit(base=f"{origin}/{prefix}/", path="docs")
    page.get_by_text("/v2/health/live").click()
    press(page, "Try it out")
    with page.expect_response(f"{origin}/{prefix}/v2/health/live") as response:
        press(page, "Execute")
    assert response.value.json() == {"live": True}
    expect(page.locator(".live-responses-table")).to_contain_text('"live": true')
