import asyncio
from contextlib import ExitStack

import pytest

import ndserve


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
                return stack.enter_context(ndserve.Client(url, **options))
            client = Awaited(ndserve.AsyncClient(url, **options), runner)
            stack.callback(client.__aexit__)
            return client

        yield opened
