"""Clients that are slow, greedy or do not speak HTTP."""

import json
import re
import select
import signal
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from ndserve import Network, layers
from ndserve.cli.serve import _listen
from tests.support import raw
from tests.support.graphs import write_spinner
from tests.support.raw import FOR_EVER, spin
from tests.support.server import CAPPED, serving, wait_until
from tests.support.zips import write_affine

X = {"dtype": "float32", "shape": [1, 2], "data": [1, 2]}
PREDICT = "/models/affine/predict"
GOOD = raw.post(PREDICT, X)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write_affine(tmp_path_factory.mktemp("connections") / "affine.zip").parent
    write_spinner(folder / "spinner.onnx")
    Network.stack([layers.RepeatVector(4_000_000)], (2,)).export(folder / "wide.onnx")
    with serving(folder, "--client-seconds", 1, "--max-connections", 20, prefix=CAPPED) as server:
        yield server
        assert "Traceback" not in server.logged


@pytest.mark.parametrize("sent", [GOOD[:30], GOOD[:-5]], ids=["headers", "body"])
def test_a_client_that_stalls_is_told_and_closed(server, sent):
    before = server.metric("errors_total", reason="slow_client")
    with raw.connect(server) as connection:
        connection.sendall(sent)
        status, body = raw.answer(connection)
        assert (status, connection.recv(1)) == (408, b"") and "--client-seconds" in body["error"]
    wait_until(lambda: server.metric("errors_total", reason="slow_client") == before + 1)


def test_silence_or_a_trickle_does_not_keep_a_connection(server):
    with raw.connect(server) as silent, raw.connect(server) as trickling:
        trickling.sendall(raw.post(PREDICT, b"", length=10**6))
        for _ in range(300):
            if select.select([trickling], [], [], 0.1)[0]:
                break
            trickling.sendall(b" ")
        assert select.select([trickling], [], [], 0)[0]
        assert silent.recv(1) == b""


def test_a_client_that_does_not_read_is_dropped_with_its_answer(server):
    with raw.connect(server) as connection:
        connection.sendall(raw.post("/models/wide/predict", X, "Accept: application/msgpack"))
        wait_until(lambda: server.metric("queue_bytes", model="wide") > 30_000_000)
        wait_until(lambda: server.metric("queue_bytes", model="wide") == 0)
    assert server.metric("errors_total", reason="slow_client") > 0
    assert server.predict("wide", {"input": np.ones((1, 2))})["output"].sum() == 8_000_000


def test_time_spent_on_our_side_or_between_requests_is_not_the_clients(server):
    with raw.connect(server) as waiting, raw.connect(server) as idle:
        idle.sendall(GOOD)
        assert raw.answer(idle)[0] == 200
        waiting.sendall(spin(FOR_EVER, "?timeout=2.5"))
        assert raw.answer(waiting)[0] == 504
        idle.sendall(GOOD)
        assert raw.answer(idle)[0] == 200


@pytest.mark.parametrize(
    ("sent", "status", "says"),
    [
        (raw.post(PREDICT, X, "A: " + "a" * 66_000), 431, "--max-header-bytes"),
        (b"GET /" + b"a" * 66_000, 431, "--max-header-bytes"),
        (b"\x16\x03\x01 hello", 400, "not valid HTTP"),
        (b"CONNECT a:1 HTTP/1.1\r\n\r\n", 400, "not valid HTTP"),
        (raw.post(PREDICT, b"", length=-1), 400, "not valid HTTP"),
        (raw.post(PREDICT, b"", "Expect: 100-continue", length=10**12), 413, "--max-body-bytes"),
    ],
    ids=["header", "url", "tls", "connect", "length", "announced"],
)
def test_what_cannot_be_a_request_gets_a_json_refusal(server, sent, status, says):
    with raw.connect(server) as connection:
        connection.sendall(sent)
        got, body = raw.answer(connection)
    assert got == status and says in body["error"]


def test_an_offer_to_upgrade_as_javas_client_makes_is_passed_over(server):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA"
    with raw.connect(server) as connection:
        for _ in range(2):
            connection.sendall(raw.post(PREDICT, X, *offer))
            assert raw.answer(connection)[1]["outputs"]["output"]["data"] == [[12, 24]]


def test_pipelined_requests_are_answered_in_order(server):
    requests = [raw.post(PREDICT, X | {"data": [n, 0]}) for n in range(500)]
    with raw.connect(server) as connection:
        connection.sendall(b"".join([*requests, raw.post(PREDICT, X, "Connection: close")]))
        answers = connection.makefile("rb").read().split(b"HTTP/1.1 200 OK")[1:-1]
    bodies = [json.loads(answer.partition(b"\r\n\r\n")[2]) for answer in answers]
    assert [x["outputs"]["output"]["data"][0][0] for x in bodies] == list(range(10, 1010, 2))


def test_connections_past_the_limit_are_refused(server):
    with ExitStack() as stack:
        statuses = []
        for _ in range(25):
            connection = stack.enter_context(raw.connect(server))
            connection.sendall(GOOD)
            statuses.append(raw.answer(connection)[0])
    assert statuses[:15] == [200] * 15 and statuses[20:] == [503] * 5


def test_a_full_server_still_answers_its_liveness_probe(server):
    with ExitStack() as stack:
        for _ in range(20):
            connection = stack.enter_context(raw.connect(server))
            connection.sendall(GOOD)
            raw.answer(connection)
        probe = stack.enter_context(raw.connect(server))
        probe.sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: a\r\n\r\n")
        assert (raw.answer(probe), probe.recv(1)) == ((200, {"live": True}), b"")


@pytest.mark.parametrize("hosts", [b"", b"Host: a\r\nHost: b\r\n"], ids=["none", "two"])
def test_a_request_needs_one_host_and_its_refusal_has_a_date(server, hosts):
    with raw.connect(server) as connection:
        # These open the fast path, which must not take the next.
        for _ in range(5):
            connection.sendall(GOOD)
            raw.answer(connection)
        connection.sendall(GOOD.replace(b"Host: localhost\r\n", hosts))
        head = connection.recv(4096)
    assert head.startswith(b"HTTP/1.1 400") and b"Host headers" in head and b"\r\ndate: " in head
    with raw.connect(server) as connection:
        connection.sendall(b"GET /v2/health/live HTTP/1.0\r\n\r\n")
        assert raw.answer(connection)[0] == 200


@pytest.mark.parametrize("path", ["/v2/health/live", "/v2/health/ready", "/metrics", "/models"])
def test_head_gives_the_headers_of_get(server, path):
    head, get = server.head(path), server.get(path)
    assert (head.status_code, head.content, get.status_code) == (200, b"", 200)
    assert head.headers["content-type"] == get.headers["content-type"]


def test_the_idle_limit_is_a_flag(tmp_path):
    with (
        serving(write_affine(tmp_path / "affine.zip"), "--idle-seconds", 0.2) as server,
        raw.connect(server) as connection,
    ):
        connection.sendall(GOOD)
        assert (raw.answer(connection)[0], connection.recv(1)) == (200, b"")


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_the_ipv6_wildcard_takes_ipv4_too(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda address, **options: options)
    asked = [_listen(host, 0).get("dualstack_ipv6") for host in ("::", "::1", "127.0.0.1")]
    assert asked == [True, False, False]


COUNTING_PLUGIN = """
import gc, signal, sys

def count(*_):
    found = sum(type(x).__name__.endswith("Connection") for x in gc.get_objects())
    print(f"{found} connections are left", file=sys.stderr, flush=True)

signal.signal(signal.SIGUSR1, count)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs SIGUSR1")
def test_a_closed_connection_is_freed_without_the_garbage_collector(tmp_path):
    (plugin := tmp_path / "counting.py").write_text(COUNTING_PLUGIN)
    with serving(write_affine(tmp_path / "affine.zip"), "--plugin", plugin) as server:
        for _ in range(30):
            with raw.connect(server) as connection:
                connection.sendall(raw.post("/models/affine/predict", [1]))
                assert raw.answer(connection)[0] == 400
        server.process.send_signal(signal.SIGUSR1)
        assert int(wait_until(lambda: re.search(r"(\d+) connections are", server.logged))[1]) < 10
