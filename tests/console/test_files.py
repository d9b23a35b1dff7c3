"""How the console's files are served. No browser is needed."""

import re

import pytest
from fastapi.testclient import TestClient

import ndserve
from tests.support.graphs import write_onnx
from tests.support.paths import ROOT

STATIC = ROOT / "service/ndserve/server/http/console/static"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "same.onnx"
    write_onnx(path, "g (float[N] x) => (float[N] y) { y = Identity(x) }")
    return TestClient(ndserve.create_app(path, api_keys=["key"]))


def test_the_files_need_no_key_and_allow_nothing_from_elsewhere(client):
    assets = [f"/console/{path.name}" for path in STATIC.iterdir() if path.suffix != ".html"]
    for path in "/", "/docs", *assets:
        policy = client.get(path).raise_for_status().headers["content-security-policy"]
        sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
        assert policy.startswith("default-src 'none'")
        assert sources <= {"'none'", "'self'", "'script'", "blob:", "data:"}
    assert client.get("/console/main.js").headers["content-type"].startswith("text/javascript")


@pytest.mark.parametrize("name", ["__init__.py", "%2e%2e", "index.html", "none.js"])
def test_no_other_file_is_served(client, name):
    response = client.get(f"/console/{name}")
    assert response.status_code == 404 and "error" in response.json()


def test_every_module_is_used():
    text = "".join(path.read_text(encoding="utf-8") for path in STATIC.iterdir())
    used = set(re.findall(r'"(?:\./|console/)([\w.-]+)"', text))
    assert used == {path.name for path in STATIC.iterdir() if path.suffix != ".html"}
