"""Good, malformed, oversized and abandoned requests, mixed on many connections."""

import asyncio
import collections
import gzip
import json
import random
import time

import msgpack
import numpy as np
import pytest

from tests.reliability.mix import Mix
from tests.support import raw
from tests.support.graphs import write_spinner
from tests.support.load import together
from tests.support.server import pack, serving, unpack, wait_until
from tests.support.zips import write_affine

pytestmark = pytest.mark.slow

PREDICT = "/models/affine/predict"
AS_MSGPACK, AS_GZIP = "Content-Type: application/msgpack", "Content-Encoding: gzip"
MOST_BYTES = 100_000
BOMB = gzip.compress(bytes(50 * MOST_BYTES))


def tensor(serial, **changes):
    return {"dtype": "float32", "shape": [1, 2], "data": [serial, -serial]} | changes


async def ask(connection, serial, body, *headers, path=PREDICT):
    answer = await connection.ask(raw.post(path, body, f"X-Request-Id: {serial}", *headers))
    assert b"x-request-id: %d\r\n" % serial in answer.head, answer
    return answer


async def good_json(connection, serial):
    answer = await ask(connection, serial, tensor(serial))
    assert answer.status == 200, answer
    assert answer.json()["outputs"]["output"]["data"] == [[10 + 2 * serial, 20 - 2 * serial]]


async def good_msgpack(connection, serial):
    x = serial + np.arange(2 + 2 * (serial % 7), dtype="float32").reshape(-1, 2)
    answer = await ask(connection, serial, msgpack.packb(pack(x)), AS_MSGPACK)
    assert answer.status == 200, answer
    got = unpack(msgpack.unpackb(answer.body)["outputs"]["output"])
    assert np.array_equal(got, 2 * x + [10, 20])


async def good_gzip(connection, serial):
    body = gzip.compress(json.dumps(tensor(serial)).encode(), 1)
    answer = await ask(connection, serial, body, AS_GZIP)
    assert answer.json()["outputs"]["output"]["data"][0][0] == 10 + 2 * serial, answer


async def malformed(connection, serial):
    """Many hold the serial number, so that nothing which remembers them can stay small."""
    body, headers, path = random.Random(serial).choice(
        [
            (tensor(serial, shape=[1, serial + 3]), (), PREDICT),
            (tensor(serial, dtype=f"float{serial}x"), (), PREDICT),
            ({"inputs": {f"x{serial}": tensor(serial)}}, (), PREDICT),
            (json.dumps(tensor(serial)).encode()[:-3], (), PREDICT),
            (b"[" * 500, (), PREDICT),
            (b"\xc1" + serial.to_bytes(8), (AS_MSGPACK,), PREDICT),
            (serial.to_bytes(8), (AS_GZIP,), PREDICT),
            (b"x%d" % serial, (f"Content-Type: text/{serial}",), PREDICT),
            (tensor(serial), (), f"/models/{serial}/predict"),
            (tensor(serial), (), f"{PREDICT}?version={serial + 2}"),
            (tensor(serial), (), f"/{serial}"),
        ]
    )
    answer = await ask(connection, serial, body, *headers, path=path)
    assert 400 <= answer.status < 500 and answer.json()["error"], answer


async def oversized(connection, serial):
    body, *headers = (BOMB, AS_GZIP) if serial % 2 else (bytes(2 * MOST_BYTES),)
    assert (await ask(connection, serial, body, *headers)).status == 413


async def abandoned(connection, serial):
    request = raw.post(PREDICT, tensor(serial))
    await connection.send([request[:20], request[:-3], request, raw.spin(raw.FOR_EVER)][serial % 4])
    await asyncio.sleep(0.001)
    connection.close()


SHARES = {good_json: 28, good_msgpack: 28, good_gzip: 4, malformed: 20, oversized: 3, abandoned: 2}


@pytest.mark.parametrize("workers", [1, 2])
def test_no_500_no_wrong_answer_and_no_growth(tmp_path, long, workers):
    write_affine(write_spinner(tmp_path / "spinner.onnx").with_name("affine.zip"))
    total = 1_000_000 if long else 16_000
    shares = SHARES | dict.fromkeys(Mix(tmp_path).askers, 5)
    kinds = random.Random(workers).choices(list(shares), list(shares.values()), k=total)
    levels, started = [], time.monotonic()
    with serving(tmp_path, "--workers", workers, "--max-body-bytes", MOST_BYTES) as server:
        wait_until(lambda: server.get("/v2/health/ready").is_success)
        # The first part is the warm-up.
        for part in np.array_split(range(total), 20 if long else 2):

            async def caller(connection, _, serials=iter(part.tolist())):  # noqa: B008
                for serial in serials:
                    await kinds[serial](connection, serial)

            asyncio.run(together(server.base_url.port, 256, caller))
            wait_until(lambda: server.metric("queue_requests") == server.metric("queue_bytes") == 0)
            levels.append(server.metric("memory_bytes") / 2**20)
        assert server.metric("requests_total", code="500") == 0
        assert server.metric("worker_restarts_total") == 0
        assert "Traceback" not in server.logged
    counts = collections.Counter(kind.__name__ for kind in kinds)
    print(f"{dict(counts)} in {time.monotonic() - started:.0f} s; MiB: {np.round(levels)}")
    assert max(levels) <= 1.1 * levels[0]
