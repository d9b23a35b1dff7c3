"""Keys, TLS, and addresses with a prefix: of an app that is mounted, and of a proxy."""

import shutil
import socket
import ssl
import threading

import pytest
import trustme
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect

import ndserve
from tests.console.actions import card, cells, press, run_copied
from tests.console.browser import Watch
from tests.deploy.support import free_ports
from tests.support.nginx import nginx
from tests.support.server import serving


@pytest.fixture(params=["proxied", pytest.param("mounted", marks=pytest.mark.slow)])
def prefix(request):
    """The page cannot tell the two apart, and the load test's cases below are mounted ones."""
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
    expect(page.get_by_role("dialog", name=title).locator("input").first).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")


def test_it_asks_for_the_key_until_it_is_right_and_works_under_a_prefix(prefix, visit, origin):
    page = visit(base=f"{origin}/{prefix}/", logs=[401])
    expect(page.get_by_role("dialog")).to_contain_text("This server needs an API key.")
    give_key(page, "API key", "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("did not accept that API key")
    give_key(page, "API key", " api-key ")
    expect(card(page, "Input")).to_be_visible()
    page.reload()
    page.get_by_role("textbox").fill("[1, 2, 3]")
    press(page, "Run")
    assert cells(page, "Values of y") == [["0", "3", "6", "9"]]
    page.get_by_role("link", name="Traffic").click()
    expect(card(page, "Live")).to_contain_text("since the server started")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_copied_call_has_the_prefix_and_takes_the_key_from_outside(visit, origin, tmp_path):
    page = visit(base=f"{origin}/proxied/", logs=[401])
    give_key(page, "API key", "api-key")
    page.get_by_role("textbox", name="float32").fill("[1, 2, nan]")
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
    press(page, "Keys")
    give_key(page, "Keys", "api-key")
    press(page, "Start")
    give_key(page, "Admin key", "admin-key")
    expect(card(page, "Load test").get_by_role("alert")).to_have_text(
        "load tests are off; start the server with `ndserve serve --load-test`"
    )


@pytest.mark.parametrize("field", ["Admin key", "API key"])
def test_a_wrong_admin_key_is_named_and_gives_way_to_the_right_one(visit, origin, field):
    page = visit("foreign", "traffic", f"{origin}/mounted/", logs=[401, 403])
    dialog, refusal = page.get_by_role("dialog"), card(page, "Load test").get_by_role("alert")
    give_key(page, "API key", "api-key")
    press(page, "Start")
    expect(dialog).to_contain_text("This needs an admin key.")
    give_key(page, "Admin key", "wrong")
    expect(dialog).to_contain_text("did not accept that admin key")
    press(page, "Cancel")
    expect(refusal).to_have_text("This needs an admin key. Press Keys to give one.")
    press(page, "Keys")
    dialog.get_by_label(field).fill("admin-key")
    press(page, "Use these keys")
    expect(dialog).to_have_count(0)
    with page.expect_request("**/load-test") as request:
        press(page, "Start")
    assert request.value.headers["x-api-key"] == "admin-key"
    expect(refusal).to_contain_text("load tests are off")


def use_each_view(page):
    page.get_by_role("link", name="Try it").click()
    press(page, "Run a sample")
    expect(card(page, "The same call")).to_be_visible()
    page.get_by_role("link", name="Network").click()
    expect(page.locator(".graph path")).to_be_attached()
    page.get_by_role("link", name="Traffic").click()
    expect(card(page, "Live")).to_contain_text("since the server started")
    page.get_by_label("Connections", exact=True).fill("1")
    page.get_by_label("Seconds each").fill("0.1")
    press(page, "Start")
    give_key(page, "Admin key", "admin-key")
    [[connections, *_, failed]] = cells(page, "Load test")
    assert (connections, failed) == ("1", "0")
    page.get_by_role("link", name="API", exact=True).click()
    expect(page.get_by_text("/v2/health/live")).to_be_visible()


@pytest.mark.slow
def test_it_works_behind_nginx_with_a_prefix_and_recovers_from_its_502(visit, folder, tmp_path):
    front, back = free_ports(2)
    models = folder / "regression.onnx", folder / "residual.onnx"
    flags = "--port", back, "--load-test", "--admin-key", "admin-key"
    with nginx(tmp_path, [front, back, back], "/ml"):
        with serving(*models, *flags):
            # nginx adds the slash that the console needs.
            page = visit(base=f"http://127.0.0.1:{front}/ml", logs=[401, 502])
            expect(card(page, "Input")).to_be_visible()
        page.get_by_role("link", name="residual").click()
        expect(page.get_by_role("alert")).to_contain_text(["502", "502"])
        with serving(*models, *flags):
            expect(page.get_by_role("alert")).to_have_count(0)
            use_each_view(page)


@pytest.mark.slow
def test_it_works_over_tls(browser, folder, tmp_path):
    authority, trust, pem = trustme.CA(), ssl.create_default_context(), tmp_path / "own.pem"
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    flags = "--tls-cert", pem, "--tls-key", pem, "--load-test", "--admin-key", "admin-key"
    with (
        serving(folder / "regression.onnx", *flags, verify=trust) as server,
        browser.new_page(ignore_https_errors=True) as page,
    ):
        watch, home = Watch(page), f"https://127.0.0.1:{server.base_url.port}/"
        page.goto(home)
        use_each_view(page)
        assert all(url.startswith((home, "blob:", "data:")) for url in watch.requested)
        assert all("401" in error for error in watch.errors)


@pytest.mark.slow
def test_the_docs_page_works_offline_and_calls_under_the_prefix(prefix, visit, origin):
    page = visit(base=f"{origin}/{prefix}/", path="docs")
    page.get_by_text("/v2/health/live").click()
    press(page, "Try it out")
    with page.expect_response(f"{origin}/{prefix}/v2/health/live") as response:
        press(page, "Execute")
    assert response.value.json() == {"live": True}
    expect(page.locator(".live-responses-table")).to_contain_text('"live": true')
