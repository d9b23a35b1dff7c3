from tests.cli.conftest import ndserve  # noqa: F401
