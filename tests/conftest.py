import os

import pytest

# Some tests import onnxruntime before ndserve has had the chance to set this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Together they take as long as half of the others.
SLOW = (
    "tests/fuzz/",
    "tests/gradients/test_placement.py",
    "tests/reliability/",
    "tests/runtime/test_cuda_forms.py",
    "tests/runtime/test_placement.py",
    "tests/server/test_processes.py",
)


def pytest_addoption(parser):
    summary = "run the long form of each test that has one: more seeds, sizes and seconds"
    parser.addoption("--long", action="store_true", help=summary)
    parser.addoption("--all", action="store_true", help="also run the slow tests, as CI does")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--all") or config.getoption("--long"):
        return
    for item in items:
        if item.nodeid.startswith(SLOW) or item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip(reason="slow: run with --all, as CI does"))
