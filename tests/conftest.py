import asyncio
import logging
import os
from contextlib import ExitStack

import numpy as np
import pytest

from ndserve import AsyncClient, Client
from ndserve.cli.main import main
from tests.support.zips import normalizer, write_affine

# Some tests import onnxruntime before ndserve has had the chance to set this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

pytest.register_assert_rewrite(
    "tests.layers.harness", "tests.support.checks", "tests.support.fast_path"
)


def pytest_addoption(parser):
    summary = "run the long form of each test that has one: more seeds, sizes and seconds"
    parser.addoption("--long", action="store_true", help=summary)
    parser.addoption("--all", action="store_true", help="also run the slow tests, as CI does")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--all") or config.getoption("--long"):
        return
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip(reason="slow: run with --all, as CI does"))


@pytest.fixture
def ndserve(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds net.zip and x.npy; gives its exit and its text."""
    monkeypatch.chdir(tmp_path)
    # `serve` would leave a handler behind, on a stream that is closed with this test.
    monkeypatch.setattr(logging.root, "handlers", [])
    write_affine(tmp_path / "net.zip", normalizer=normalizer("STANDARDIZE", b"\0", [1, 2], [2, 4]))
    np.save("x.npy", [[5, 6]])

    def run(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *map(str, more)])
        code, text = stop.value.code, "".join(capsys.readouterr())
        return (1, text + code) if isinstance(code, str) else (code, text)

    return run


class Awaited:
    """An AsyncClient with blocking methods, so that each test runs on both twins."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, method):
        return lambda *a, **k: self._runner.run(getattr(self._client, method)(*a, **k))


@pytest.fixture(params=["sync", "async"])
def connect(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with asyncio.Runner() as runner, ExitStack() as stack:

        def opened(url, **options):
            if request.param == "sync":
                return stack.enter_context(Client(url, **options))
            client = Awaited(AsyncClient(url, **options), runner)
            stack.callback(client.__aexit__)
            return client

        yield opened
