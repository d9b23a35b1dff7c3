import pytest

from tests.support.server import serving


@pytest.fixture(scope="module")
def address():
    """Where the examples are served."""
    with serving("--load-test") as server:
        yield str(server.base_url).rstrip("/")
