"""deploy/locustfile.py calls each task. tests/stock_clients checks its counts and its refusals."""

import subprocess

import pytest

from tests.deploy.support import DEPLOY
from tests.support.encoders import write_encoder
from tests.support.paths import MODELS, ROOT
from tests.support.server import serving, wait_until

LOCUST = ROOT / ".ci/tools/clients/bin/locust"
MODEL_OF_TASK = {"classify": "iris", "detect": "shapes", "embed": "encoder", "rerank": "reranker"}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not LOCUST.exists(), reason="needs `make clients`"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_encoder(folder / "encoder")
    write_encoder(folder / "reranker", "rerank")
    with serving(folder, MODELS) as server:
        yield server


@pytest.mark.parametrize(("task", "model"), MODEL_OF_TASK.items())
def test_it_calls_the_task_and_no_request_fails(server, task, model, monkeypatch):
    def count(**labels):
        return server.metric("requests_total", model=model, route=task, **labels)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    flags = f"--host={server.base_url}", f"--model={model}", f"--task={task}"
    bounds = "--headless", "--users=1", "--run-time=2m", "--stop-timeout=30"
    with subprocess.Popen([LOCUST, "-f", DEPLOY / "locustfile.py", *flags, *bounds]) as process:
        try:
            wait_until(lambda: count() >= 5 or process.poll() is not None)
        finally:
            process.terminate()
    assert count(code="200") == count() >= 5
