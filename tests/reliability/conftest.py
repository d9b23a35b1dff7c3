import pytest


@pytest.fixture
def long(request):
    """Whether to run the form whose figures are in docs/performance.md."""
    return request.config.getoption("--long")
