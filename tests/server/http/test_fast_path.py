"""The fast path gives the ordinary path's answers, and hands it whatever is unusual."""

import asyncio
import io
import json
import socket
import time

import msgpack
import numpy as np
import pytest

from ndserve import Network, layers
from tests.support import raw
from tests.support.fast_path import answered_fast, ask, ask_ordinary, output, warm
from tests.support.graphs import write_onnx
from tests.support.load import Connection, together
from tests.support.server import pack, serving, unpack, wait_until
from tests.support.zips import write_affine

KEY = "X-API-Key: secret"
PACKED = "Content-Type: application/msgpack"
ONES = np.ones((1, 2), np.float32)


def packed(model, *headers, key=KEY, **inputs):
    body = msgpack.packb({"inputs": {name: pack(x) for name, x in inputs.items()}})
    return raw.post(f"/models/{model}/predict", body, PACKED, key, *headers)


def as_npy(x):
    np.save(file := io.BytesIO(), x)
    headers = "Content-Type: application/x-npy", "Accept: application/msgpack", KEY
    return raw.post("/models/affine/predict", file.getvalue(), *headers)


def as_json(x):
    body = {"inputs": x.tolist()}
    return raw.post("/models/affine/predict", body, "Accept: application/msgpack", KEY)


def as_v2(x):
    size = {"binary_data_size": x.nbytes}
    tensor = {"name": "input", "datatype": "FP32", "shape": x.shape, "parameters": size}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    length = f"Inference-Header-Content-Length: {len(text)}"
    return raw.post("/v2/models/affine/infer", text + x.tobytes(), length, KEY)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_affine(tmp_path_factory.mktemp("fast") / "affine.zip").parent
    for name, stack, shape in (
        ("double", [layers.Scale(2.0)], (None,)),
        ("words", [layers.Embedding(4, 2)], (1,)),
        ("memory", [layers.LSTM(2)], (2, None)),
        ("pool", [layers.GlobalPooling("sum")], (1, None)),
        ("wide", [layers.RepeatVector(40_000)], (2,)),
    ):
        network = Network.stack(stack, shape)
        network.randomize_weights()
        network.export(folder / f"{name}.onnx")
    pictures = Network.stack([layers.CnnLoss()], (1, 2, 2))
    pictures.export(folder / "pictures.onnx", {"image": {"range": [0, 1]}})
    write_onnx(
        folder / "odd.onnx",
        """g (float[N, 2] "a%b", float[N, 2] c) => (float[N, 2] "100%s", bool[N, 2] "%b")
        { "100%s" = Add("a%b", c) "%b" = Greater("a%b", c) }""",
    )
    return folder


@pytest.fixture(scope="module")
def server(folder):
    flags = "--api-key", "secret", "--watch", "--watch-seconds", 0.05, "--client-seconds", 2
    with serving(folder, *flags, headers={"x-api-key": "secret"}) as server:
        yield server
        wait_until(lambda: server.metric("queue_requests") == server.metric("queue_bytes") == 0, 10)
        assert "Traceback" not in server.logged


@pytest.mark.parametrize("encode", [lambda x: packed("affine", input=x), as_npy, as_json, as_v2])
def test_each_caller_gets_the_answer_to_its_own_values_and_is_counted_once(server, encode):
    warm(server, encode(ONES))
    before, fast_before = server.metric("requests_total", model="affine"), answered_fast(server)

    async def caller(connection, number):
        random = np.random.default_rng(number)
        for _ in range(30):
            x = random.integers(-999, 999, (random.integers(1, 3), 2)).astype(np.float32)
            assert np.array_equal(output(await connection.ask(encode(x))), 2 * x + [10, 20])

    asyncio.run(together(server.base_url.port, 8, caller))
    assert 0 < answered_fast(server) - fast_before <= 240
    assert server.metric("requests_total", model="affine") == before + 240


def test_a_body_of_the_same_length_is_not_taken_for_the_last(server):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    first = packed("double", input=x)
    warm(server, first)
    others = packed("double", input=x.reshape(3, 2)), packed("double", other=x)
    assert {len(request) for request in others} == {len(first)}
    reshaped, _, renamed = ask(server, others[0], first, others[1])
    assert np.array_equal(output(reshaped), 2 * x.reshape(3, 2))
    assert renamed.status == 400 and "other" in renamed.json()["error"]


@pytest.mark.slow
def test_no_change_to_one_byte_of_a_body_is_read_otherwise_than_by_the_ordinary_path(server):
    good = packed("affine", input=ONES)
    warm(server, good)
    for at in range(good.index(b"\r\n\r\n") + 4, len(good)):
        changed = good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]
        closing = changed.replace(b"Host:", b"Connection: close\r\nHost:")
        _, fast = ask(server, good, changed)
        [ordinary] = ask_ordinary(server, closing)
        assert (fast.status, fast.body) == (ordinary.status, ordinary.body)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_an_index_is_checked_in_every_request(server, dtype):
    warm(server, packed("words", input=np.array([[3]], dtype)))
    [answer] = ask(server, packed("words", input=np.array([[-1]], dtype)))
    assert answer.status == 400 and "from 0 to 3" in answer.json()["error"]


def test_a_mask_is_checked_in_every_request(server):
    warm(server, packed("pool", input=ONES[None], input_mask=ONES))
    [answer] = ask(server, packed("pool", input=ONES[None], input_mask=2 * ONES))
    assert answer.status == 400 and "0 and 1" in answer.json()["error"]


def test_nan_is_looked_for_in_every_request(server):
    warm(server, packed("memory", input=ONES[..., None]))
    [answer] = ask(server, packed("memory", input=np.float32("nan") * ONES[..., None]))
    assert np.isnan(output(answer)).all()


def test_the_key_is_checked_and_the_id_is_returned(server):
    warm(server, packed("affine", input=ONES))
    named = [packed("affine", f"X-Request-Id: call-{n}", input=ONES) for n in range(2)]
    wrong, *answers = ask(server, packed("affine", key="X-API-Key: secreT", input=ONES), *named)
    assert wrong.status == 401
    assert all(b"x-request-id: call-%d\r\n" % n in one.head for n, one in enumerate(answers))


def test_a_new_version_of_the_model_is_not_answered_for_by_the_old(server, folder):
    write_affine(folder / "swapped.zip")
    warm(server, request := packed("swapped", input=ONES))
    write_affine(folder / "swapped.zip", scale=5.0)
    wait_until(lambda: output(ask(server, request)[0]).tolist() == [[15, 25]], 30)


def test_a_large_answer_takes_the_ordinary_path(server):
    for answer in ask_ordinary(server, *[packed("wide", input=ONES)] * 10):
        assert output(answer).sum() == 80_000


def stream_of(requests):
    x = np.arange(2 * requests, dtype=np.float32).reshape(-1, 1, 2)
    return [packed("affine", input=row) for row in x], 2 * x + [10, 20]


@pytest.mark.parametrize("seed", range(6))
def test_requests_cut_anywhere_and_sent_without_waiting_are_answered_in_order(server, seed):
    requests, expected = stream_of(60)
    warm(server, requests[0])
    random, pieces = np.random.default_rng(seed), []
    for request in requests:
        cut = random.choice([0, request.index(b"\r\n\r\n") + 4, random.integers(len(request))])
        pieces += [request[:cut], request[cut:]]

    async def caller(connection, _):
        for piece in pieces:
            await connection.send(piece)
            time.sleep(random.choice([0, 0, 0.0001, 0.001]))
        for row in expected:
            assert np.array_equal(output(await connection.ask(b"")), row)

    asyncio.run(together(server.base_url.port, 1, caller))


def test_a_head_and_a_body_written_apart_stay_on_the_fast_path(server):
    warm(server, request := packed("affine", input=ONES))
    end = request.index(b"\r\n\r\n") + 4

    async def apart():
        before, connection = answered_fast(server), Connection(server.base_url.port)
        await connection.send(request[:end])
        await asyncio.sleep(0.01)
        answer = await connection.ask(request[end:])
        connection.close()
        assert output(answer).tolist() == [[12, 22]]
        return answered_fast(server) == before + 1

    wait_until(lambda: asyncio.run(apart()), 30)


def test_a_head_whose_body_never_comes_runs_out_of_time(server):
    with raw.connect(server) as connection:
        connection.sendall(raw.post("/models/affine/predict", b"", KEY, length=20))
        assert raw.answer(connection)[0] == 408


def test_chunks_and_100_continue_are_honoured(server):
    warm(server, request := packed("affine", input=ONES))
    head, _, body = request.partition(b"\r\n\r\n")
    chunked = head.rpartition(b"\r\n")[0] + b"\r\nTransfer-Encoding: chunked\r\n\r\n"
    [answer] = ask(server, chunked + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
    assert output(answer).tolist() == [[12, 22]]
    with raw.connect(server) as connection:
        connection.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 100")


def test_callers_who_leave_at_once_hold_nothing(server):
    warm(server, request := packed("affine", input=ONES))
    for size in [len(request), request.index(b"\r\n\r\n") + 4] * 50:
        with raw.connect(server) as connection:
            connection.sendall(request[:size])
            connection.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: server.metric("queue_requests") == server.metric("queue_bytes") == 0, 10)


def test_a_caller_who_reads_late_gets_every_answer_in_order(server):
    rows = np.arange(150 * 8000, dtype=np.float32).reshape(150, 1, -1)
    warm(server, packed("double", input=rows[0]))

    async def caller(connection, _):
        for row in rows:
            await connection.send(packed("double", input=row))
            await asyncio.sleep(0.001)
        for row in rows:
            assert np.array_equal(output(await connection.ask(b"")), 2 * row)

    asyncio.run(together(server.base_url.port, 1, caller))


def test_a_percent_sign_in_a_name_and_several_outputs_stay_as_they_are(server):
    x = np.float32([[1, -2]])
    requests = [packed("odd", **{"a%b": n * x, "c": x}) for n in range(4)]
    warm(server, requests[0])
    for n, answer in enumerate(ask(server, *requests)):
        outputs = {k: unpack(y) for k, y in msgpack.unpackb(answer.body)["outputs"].items()}
        np.testing.assert_equal(outputs, {"100%s": (n + 1) * x, "%b": n * x > x})


def test_it_can_be_switched_off(folder):
    with serving(folder / "affine.zip", "--no-fast-path") as server:
        answers = ask_ordinary(server, *[packed("affine", input=ONES)] * 20)
    assert all(output(one).tolist() == [[12, 22]] for one in answers)


def test_javas_offer_of_h2c_does_not_close_the_fast_path(server):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA"
    warm(server, request := packed("affine", *offer, input=ONES))
    assert output(ask(server, request)[0]).tolist() == [[12, 22]]


def test_raw_pixels_are_refused_in_a_body_that_is_not_parsed_again(server):
    warm(server, packed("pictures", input=np.ones((1, 1, 2, 2), np.float32)))
    [answer] = ask(server, packed("pictures", input=np.full((1, 1, 2, 2), 200, np.float32)))
    assert answer.status == 400 and b"have not been scaled" in answer.body
