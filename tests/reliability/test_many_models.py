"""Models that need ten times the budget serve skewed traffic."""

import collections
import random
import re
import time
from pathlib import Path

import msgpack
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from ndserve import Network, layers
from tests.support import raw
from tests.support.graphs import compute_products, draw_matrices, write_products
from tests.support.load import traffic
from tests.support.server import pack, serving, unpack
from tests.support.zips import write_products_zip

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc"),
]

WIDTH, CALLERS, MIB = 768, 16, 1 << 20
ROWS = np.random.default_rng(0).standard_normal((8, WIDTH), "float32")
PICTURES = np.random.default_rng(1).standard_normal((8, 256, 9, 9), "float32")


def write_convolutions(path, kernels):
    stack = [layers.Conv2D(256, 3, mode="same", activation="tanh", has_bias=False) for _ in kernels]
    network = Network.stack([*stack, layers.GlobalPooling("avg")], PICTURES.shape[1:])
    network.set_weights({f"layer{n}/W": kernel for n, kernel in enumerate(kernels)})
    network.export(path)


def compute_convolutions(x, kernels):
    for kernel in kernels:
        windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        x = np.tanh(np.einsum("ncyxij,kcij->nkyx", windows, kernel, optimize=True))
    return x.mean(axis=(2, 3))


def write_model(folder, number):
    """It has 2 to 9 layers of 2.25 MiB. Give its inputs, its answers to them and its size."""
    matrices = draw_matrices(2 + number % 8, WIDTH, number)
    size = sum(matrix.nbytes for matrix in matrices)
    if number % 5 == 4:
        kernels = [matrix.reshape(256, 256, 3, 3) / 2 for matrix in matrices]
        write_convolutions(folder / f"m{number}.onnx", kernels)
        return PICTURES, compute_convolutions(PICTURES, kernels), size
    if number % 5 < 2:
        write_products(folder / f"m{number}.onnx", matrices)
    else:
        write_products_zip(folder / f"m{number}.zip", matrices)
    return ROWS, compute_products(ROWS, matrices), size


def read_memory(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])


def test_every_answer_is_right_and_memory_stays_near_the_budget(tmp_path, long):
    count, seconds = (200, 600) if long else (40, 5)
    models = [write_model(tmp_path, number) for number in range(count)]
    total = sum(size for *_, size in models)
    budget = total // 10 if long else total // 2
    draw, outcomes = random.Random(0), collections.Counter()
    # By Zipf's law, the model of rank n is called 1/n times as often as the first.
    ranked, weights = draw.sample(range(count), count), 1 / np.arange(1, count + 1)

    async def ask(connection, _):
        [number], row = draw.choices(ranked, weights), draw.randrange(8)
        inputs, expected, _ = models[number]
        body = msgpack.packb(pack(inputs[row : row + 1]))
        request = raw.post(f"/models/m{number}/predict", body, "Content-Type: application/msgpack")
        answer = await connection.ask(request)
        outcomes[answer.status] += 1
        if answer.status == 200:
            got = unpack(msgpack.unpackb(answer.body)["outputs"]["output"])
            np.testing.assert_allclose(got, expected[row : row + 1], atol=1e-5)
        else:
            assert answer.status == 503 and "overloaded" in answer.json()["error"], answer

    with serving(tmp_path, "--model-memory", budget) as server:
        empty, end = read_memory(server, "VmRSS"), time.monotonic() + seconds
        with traffic(server.base_url.port, CALLERS, ask) as running:
            levels = []
            while time.monotonic() < end and not running.done():
                time.sleep(0.1)
                levels.append(read_memory(server, "VmRSS") - empty)
        peak = read_memory(server, "VmHWM") - empty
        loads, evictions = (server.metric(f"{x}_total") for x in ("loads", "evictions"))
        assert server.metric("model_resident_bytes") <= budget
        assert server.metric("loads_total", outcome="failed") == 0
        assert "Traceback" not in server.logged
    print(f"{total / MIB:,.0f} MiB of weights under {budget / MIB:.0f} MiB: {dict(outcomes)}")
    print(f"{loads:,.0f} loads, {evictions:,.0f} evictions, an empty server {empty / MIB:.0f} MiB")
    print(f"median {np.median(levels) / budget:.2f} of the budget, peak {peak / budget:.2f}")
    assert evictions and outcomes[200] and peak <= 1.25 * budget
