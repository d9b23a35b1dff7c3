"""The sample and load-test routes, on real servers."""

import asyncio
import io
import json
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import httpx
import msgpack
import pytest
from fastapi.testclient import TestClient

import ndserve
from ndserve.server.http import load_generator
from tests.support import raw
from tests.support.server import MSGPACK, serving, unpack, wait_until

TEST = "/models/affine/load-test"
BRIEF, LONG = {"duration": 0.1, "concurrency": 1}, {"duration": 60, "concurrency": 1}
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


def parent_of(pid):
    """None once it has ended."""
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state == "Z" else int(parent)


def generator_of(server):
    """Its pid, once it sends requests."""
    parents = {server.process.pid, *server.workers().values()}
    before = server.metric("requests_total", route="predict")
    wait_until(lambda: server.metric("requests_total", route="predict") > before + 1)
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    [pid] = [pid for pid in pids if parent_of(pid) in parents and pid not in parents]
    return pid


@pytest.mark.parametrize("kind", ["application/json", "application/msgpack"])
@pytest.mark.parametrize(
    "name", ["affine", "digits", "shapes", "tokens", "sequence", "pair <b>&é", "wide"]
)
def test_predict_takes_the_sample(server, name, kind):
    sample = server.get(f"/models/{quote(name)}/sample", headers={"accept": kind})
    assert sample.headers["content-type"] == kind
    path, headers = f"/models/{quote(name)}/predict", {"content-type": kind}
    answer = server.post(path, content=sample.content, headers=headers)
    assert answer.status_code == 200, answer.text


def test_tokens_cover_the_vocabulary_and_stay_within_it(server):
    sample = server.get("/models/tokens/sample", headers={"accept": MSGPACK["content-type"]})
    assert set(unpack(msgpack.unpackb(sample.content)["inputs"]["input"]).flat) == {0, 1, 2, 3, 4}


def test_a_small_sample_is_lists_and_a_large_one_base64(server):
    assert type(server.get("/models/affine/sample").json()["inputs"]["input"]["data"]) is list
    assert type(server.get("/models/wide/sample").json()["inputs"]["x"]["data"]) is str


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("sevens/sample", 400, "model.toml"),
        ("afine/sample", 404, "did you mean 'affine'"),
        ("affine/sample?version=3", 404, "unknown version"),
        ("affine/sample?rows=3", 400, "unknown query parameter"),
    ],
)
def test_no_sample(server, path, status, words):
    answer = server.get(f"/models/{path}")
    assert answer.status_code == status and words in answer.json()["error"]


def test_a_load_test_gives_a_curve_that_the_servers_own_counts_bear_out(server):
    before = server.metric("requests_total", model="affine", route="predict", code="200")
    # Were the address taken from Host, the test would find nothing there.
    order, elsewhere = {"duration": 0.2, "concurrency": [1, 3]}, {"host": "localhost:0"}
    result = server.post(f"{TEST}?version=1", json=order, headers=elsewhere).json()
    counted = server.metric("requests_total", model="affine", route="predict", code="200") - before
    assert (result["model"], result["version"]) == ("affine", "1")
    assert [step["concurrency"] for step in result["steps"]] == [1, 3]
    assert 0 < sum(step["succeeded"] for step in result["steps"]) < counted
    route = server.get("/openapi.json").json()["paths"]["/models/{name}/load-test"]["post"]
    described = route["responses"]["200"]["content"]["application/json"]["schema"]["properties"]
    assert described.keys() == result.keys()
    for step in result["steps"]:
        fields = described["steps"]["items"]["properties"]
        assert fields.keys() == step.keys()
        assert fields["latency_ms"]["properties"].keys() == step["latency_ms"].keys()
        assert step["throughput"] == pytest.approx(step["succeeded"] / step["seconds"], rel=0.01)
        assert step["failed"] == 0


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ({"url": "http://127.0.0.1:0"}, "up to 256 connections"),
        ({"duration": 61, "concurrency": 1}, "from 0.1 to 60 seconds for each level, not 61"),
        ({"duration": 31, "concurrency": [1, 2]}, "would take 62 s, and a load test may take 60"),
        ({"duration": 0}, "from 0.1 to 60 seconds"),
        ({"duration": "1"}, "up to 256 connections"),
        ({"concurrency": 257}, "from 1 to 256 connections, not 257"),
        ({"concurrency": [1, 0]}, "from 1 to 256 connections, not 0"),
        ({"concurrency": []}, "from 1 to 10 levels, not 0"),
        ({"concurrency": [1] * 11}, "from 1 to 10 levels, not 11"),
        ([], "up to 256 connections"),
    ],
)
def test_an_order_past_the_bounds_is_refused(server, order, words):
    answer = server.post(TEST, json=order)
    assert answer.status_code == 400 and words in answer.json()["error"]


def test_a_model_that_cannot_be_tested_is_refused(server):
    assert server.post("/models/absent/load-test").status_code == 404
    answer = server.post("/models/sevens/load-test")
    assert answer.status_code == 400 and "model.toml" in answer.json()["error"]


def test_it_is_off_by_default_and_for_admins_only(folder, server, guarded):
    app = TestClient(ndserve.create_app(folder / "affine", admin_keys=["root"]))
    off = app.post(TEST, headers={"x-api-key": "root"})
    assert off.status_code == 403 and "--load-test" in off.json()["error"]
    assert guarded.post(TEST, headers={"x-api-key": "callers-secret"}).status_code == 403
    assert server.post(TEST, headers={"origin": "https://page.example"}).status_code == 403


@pytest.mark.parametrize(
    ("bound", "tls", "url"),
    [
        ("0.0.0.0", False, "http://127.0.0.1:81"),
        ("::", True, "https://[::1]:81"),
        ("127.0.0.2", False, "http://127.0.0.2:81"),
    ],
)
def test_a_wildcard_address_is_tested_over_loopback(monkeypatch, bound, tls, url):
    """No process starts: the stand-in answers with the order that it was given."""
    monkeypatch.setattr(load_generator, "_start_child", io.BytesIO)
    generator = load_generator.LoadGenerator((bound, 81), None, threading.Event(), None, tls=tls)
    order = asyncio.run(generator.run("affine", "1", 1, [1], asyncio.Event().wait))
    assert json.loads(order)["target"]["url"] == url


@needs_proc
def test_one_runs_at_a_time_and_ends_when_its_caller_leaves(guarded):
    with guarded.context.wrap_socket(raw.connect(guarded), server_hostname="127.0.0.1") as caller:
        caller.sendall(raw.post(TEST, LONG, "X-API-Key: admins-secret"))
        pid = generator_of(guarded)
        assert b"secret" not in Path(f"/proc/{pid}/cmdline").read_bytes()
        # While one worker is paused, the other has to answer.
        for paused in guarded.workers().values():
            os.kill(paused, signal.SIGSTOP)
            try:
                with httpx.Client(verify=guarded.context, trust_env=False, timeout=60) as fresh:
                    second = fresh.post(guarded.base_url.join(TEST), headers=guarded.headers)
            finally:
                os.kill(paused, signal.SIGCONT)
            assert second.status_code == 409
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), 20)
    answer = wait_until(lambda: (got := guarded.post(TEST, json=BRIEF)).status_code != 409 and got)
    [step] = answer.json()["steps"]
    assert step["succeeded"] and not step["failed"]


@needs_proc
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_the_generator_ends_with_the_server(folder, ending):
    with serving(folder / "affine", "--load-test") as server, ThreadPoolExecutor() as pool:
        answer = pool.submit(server.post, TEST, json=LONG)
        pid = generator_of(server)
        assert server.post(TEST).status_code == 409
        server.process.send_signal(ending)
        wait_until(lambda: parent_of(pid) is None, 20)
        if ending == signal.SIGTERM:
            assert answer.result().status_code == 503 and server.process.wait(20) == 0
