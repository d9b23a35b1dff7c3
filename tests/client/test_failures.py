"""The clients against a scripted server, on a clock that only their own pauses move."""

import asyncio
import socket
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import msgpack
import pytest

import ndserve
from tests.support.server import MSGPACK, pack

GOOD = 200, MSGPACK, msgpack.packb({"outputs": {"y": pack([7])}})
NOW = 1_800_000_000


def busy(retry_after=None):
    return 503, {"Retry-After": retry_after} if retry_after else {}, b'{"error": "overloaded"}'


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.paths.append(self.path)
        self.server.callers.add(self.client_address)
        answer = self.server.answers.pop(0)
        if answer == "stall":
            self.rfile.read()
        if isinstance(answer, str):
            self.close_connection = True
            return
        status, headers, body = answer
        self.send_response_only(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.paths, server.callers = [], set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    clock = SimpleNamespace(monotonic=lambda: sum(pauses), time=lambda: NOW, sleep=pauses.append)
    loop = SimpleNamespace(sleep=sleep, timeout=asyncio.timeout)
    monkeypatch.setattr("ndserve.client._attempts.time", clock)
    monkeypatch.setattr("ndserve.client._clients.time", clock)
    monkeypatch.setattr("ndserve.client._clients.asyncio", loop)
    return pauses


def test_a_prefix_is_kept_and_one_connection_serves_every_call(connect, server):
    server.answers = [GOOD, GOOD]
    client = connect(f"{server.url}/ml/v1", timeout=5)
    for _ in range(2):
        assert client.predict("a b?", [1], version=3)["y"].tolist() == [7]
    assert server.paths == ["/ml/v1/models/a%20b%3F/predict?version=3&timeout=5"] * 2
    assert len(server.callers) == 1


def test_503_is_retried_no_sooner_than_asked(connect, server, pauses):
    server.answers = [busy(), busy("soon"), busy("2"), busy(formatdate(NOW + 9, usegmt=True)), GOOD]
    assert connect(server.url, retries=4).predict("m", [1])["y"].tolist() == [7]
    assert all(x <= got <= 1.25 * x for got, x in zip(pauses, [0.25, 0.5, 2, 9], strict=True))


@pytest.mark.parametrize(
    ("options", "tries"), [({}, 4), ({"retries": 0}, 1), ({"timeout": 7}, 2), ({"timeout": 3}, 1)]
)
def test_retries_end_with_their_number_or_the_timeout(connect, server, pauses, options, tries):
    server.answers = [busy("4")] * 9
    with pytest.raises(ndserve.Unavailable, match=r"^overloaded$"):
        connect(server.url, **options).predict("m", [1])
    assert (len(server.paths), len(pauses)) == (tries, tries - 1)


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        ((403, {}, b'{"error": "no"}'), ndserve.Forbidden, "^no$"),
        ((504, {}, b'{"error": "late"}'), ndserve.DeadlineMissed, "^late$"),
        ((429, {}, b"[]"), ndserve.InputError, "HTTP 429"),
        ((502, {}, b"<h1>nginx \xff"), ndserve.NdserveError, "502 Bad Gateway.*nginx"),
        ((308, {"Location": "/moved"}, b""), ndserve.NdserveError, "308.*/moved"),
    ],
)
def test_other_statuses_are_typed_and_not_retried(connect, server, answer, error, message):
    server.answers = [answer, GOOD]
    with pytest.raises(error, match=message) as raised:
        connect(server.url).predict("m", [1])
    assert (type(raised.value), raised.value.status) == (error, answer[0])


@pytest.mark.parametrize("answer", [(200, {}, b"<html>"), (200, MSGPACK, b"\x90")])
def test_another_service_is_told_from_ndserve(connect, server, answer):
    server.answers = [answer]
    with pytest.raises(ndserve.NdserveError, match="does not answer as ndserve"):
        connect(server.url).predict("m", [1])


def test_a_dropped_connection_is_tried_once_more(connect, server):
    server.answers = ["drop", GOOD, "drop", "drop", GOOD]
    client = connect(server.url)
    assert client.predict("m", [1])["y"].tolist() == [7]
    with pytest.raises(ndserve.Unreachable):
        client.predict("m", [1])


def test_silence_ends_with_the_timeout(connect, server):
    server.answers = ["stall"]
    with pytest.raises(ndserve.DeadlineMissed, match=r"0\.05 s"):
        connect(server.url, timeout=0.05).predict("m", [1])


def test_a_server_that_is_busy_or_absent_is_not_ready(connect, server, pauses):
    server.answers = [busy("1")]
    assert (connect(server.url).ready(), pauses) == (False, [])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = connect(f"http://me:hush@127.0.0.1:{closed.getsockname()[1]}")
        assert client.ready() is False
        with pytest.raises(ndserve.Unreachable, match=r"from http://127\.0\.0\.1"):
            client.models()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "127.0.0.1:8080"}, "expected one such as 'http://"),
        ({"url": "http://127.0.0.1:port"}, "expected one such as 'http://"),
        ({"api_key": "a\nb"}, "API key"),
        ({"timeout": 0}, "positive"),
        ({"verify": "missing.pem"}, "missing.pem"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ndserve.InputError, match=message):
        ndserve.Client(**{"url": "http://127.0.0.1"} | options)
