from urllib.parse import urlencode

import pytest

from tests.console.browser import CHROMIUM, DESKTOP, Watch, launched
from tests.console.repository import write_repository
from tests.support.server import serving


# Not for the session: while Playwright runs, its event loop keeps other tests from starting one.
@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    with launched() as browser:
        yield browser


@pytest.fixture(scope="package")
def folder(browser, tmp_path_factory):
    return write_repository(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="package")
def server(folder):
    with serving(folder, "--load-test") as server:
        yield server


@pytest.fixture(scope="package")
def tab(browser):
    """One for all, since opening a tab costs more than most of the tests."""
    page = browser.new_page(viewport=DESKTOP, permissions=["clipboard-read", "clipboard-write"])
    return page, Watch(page)


@pytest.fixture
def visit(tab, server):
    """Opens the console, and afterwards checks that it logged no error and stayed at home.

    `logs` has parts of the errors that the test means to cause, such as a refusal's status.
    """
    page, watch = tab
    home, expected = ["blob:", "data:"], []

    def visit(model=None, view="try", base=None, path="", logs=()):
        home.append(base or str(server.base_url.join("/")))
        expected.extend(map(str, logs))
        fragment = f"#{urlencode({'model': model, 'view': view})}" if model else ""
        page.goto(home[-1] + path + fragment)
        return page

    watch.clear()
    yield visit
    if page.url != "about:blank":
        page.evaluate("sessionStorage.clear()")
    page.goto("about:blank")
    page.set_viewport_size(DESKTOP)
    page.emulate_media(color_scheme="light")
    assert not [error for error in watch.errors if not any(part in error for part in expected)]
    assert watch.requested and not [x for x in watch.requested if not x.startswith(tuple(home))]
