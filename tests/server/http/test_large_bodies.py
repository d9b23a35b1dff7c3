"""A large body is read into memory that earlier callers' bodies have used."""

import asyncio
import socket
import ssl

import msgpack
import numpy as np
import pytest
import trustme

from ndserve import Network, layers
from tests.support import raw
from tests.support.fast_path import answered_fast, ask, ask_ordinary, output, warm
from tests.support.load import Connection, together
from tests.support.server import pack, serving, wait_until

SIZE = 100_000


def summing(x):
    body = msgpack.packb({"inputs": {"input": pack(x)}})
    return raw.post("/models/sum/predict", body, "Content-Type: application/msgpack")


def filled(value):
    return np.full((1, 1, SIZE), value, np.float32)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "sum.onnx"
    Network.stack([layers.GlobalPooling("sum")], (1, None)).export(path)
    return path


@pytest.fixture(scope="module")
def server(model):
    with serving(model, "--client-seconds", 2) as server:
        warm(server, summing(filled(1)))
        yield server
        wait_until(lambda: server.metric("queue_requests") == server.metric("queue_bytes") == 0, 10)
        assert "Traceback" not in server.logged


def test_no_caller_sees_the_bytes_of_another_who_stayed_or_left(server):
    before = answered_fast(server)

    async def caller(connection, number):
        random = np.random.default_rng(number)
        for _ in range(12):
            request, cut = summing(filled(value := random.integers(100))), random.integers(4 * SIZE)
            await connection.send(request[:cut])
            await asyncio.sleep(random.choice([0, 0.002]))
            if random.random() < 0.25:
                connection.close()
                continue
            assert output(await connection.ask(request[cut:])).item() == value * SIZE

    asyncio.run(together(server.base_url.port, 6, caller))
    assert answered_fast(server) > before


def test_large_requests_sent_without_waiting_are_answered_in_order(server):
    first, *others = ask(server, b"".join(summing(filled(n)) for n in range(4)), b"", b"", b"")
    assert [output(answer).item() for answer in (first, *others)] == [n * SIZE for n in range(4)]


def test_a_body_that_pauses_is_finished_by_the_ordinary_path(server):
    warm(server, request := summing(filled(3)))

    async def caller(connection, _):
        await connection.send(request[:300_000])
        await asyncio.sleep(1.2)
        assert output(await connection.ask(request[300_000:])).item() == 3 * SIZE

    asyncio.run(together(server.base_url.port, 1, caller))


def test_a_body_that_stops_short_is_never_run(server):
    warm(server, request := summing(filled(3)))
    with raw.connect(server) as stalled, raw.connect(server) as ended:
        for connection in stalled, ended:
            connection.sendall(request[:-8])
        ended.shutdown(socket.SHUT_WR)
        assert ended.recv(100) == b""
        assert raw.answer(stalled)[0] == 408


def test_an_idle_connection_keeps_no_body(server):
    warm(server, request := summing(filled(1)))
    before, count, during = server.metric("memory_bytes"), 200, []

    async def idle():
        connections = [Connection(server.base_url.port) for _ in range(count)]
        for connection in connections:
            await connection.ask(request)
        during.append(server.metric("memory_bytes"))
        for connection in connections:
            connection.close()

    asyncio.run(idle())
    assert during[0] - before < count * len(request) / 4


def test_numbers_in_long_lists_are_not_parsed_on_the_event_loop(server):
    body = msgpack.packb({"inputs": filled(1).tolist()})
    request = raw.post("/models/sum/predict", body, "Content-Type: application/msgpack")
    warm(server, summing(filled(1)))
    for answer in ask_ordinary(server, request, request):
        assert output(answer).item() == SIZE


def test_over_tls_and_within_the_queues_bytes(model, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    flags = "--tls-cert", tmp_path / "pem", "--max-queue-bytes", 6 * SIZE
    with serving(model, *flags, verify=context) as server:

        def is_answered_fast(value):
            before, body = answered_fast(server), {"inputs": {"input": pack(filled(value))}}
            response = server.send_msgpack("/models/sum/predict", body)
            data = msgpack.unpackb(response.content)["outputs"]["output"]["data"]
            assert np.frombuffer(data, np.float32).item() == value * SIZE
            return answered_fast(server) == before + 1

        wait_until(lambda: all(map(is_answered_fast, range(4))), 30)
        twice = {"inputs": {"input": pack(np.ones((2, 1, SIZE), np.float32))}}
        refused = server.send_msgpack("/models/sum/predict", twice)
        assert refused.status_code == 413 and "--max-queue-bytes" in refused.text
        assert server.metric("queue_bytes") == 0
