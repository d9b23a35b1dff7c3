"""Large requests are cut into parts, costly ones are refused early, and slow readers lose."""

import asyncio
import threading
import time
from contextlib import ExitStack

import msgpack
import numpy as np
import pytest

from ndserve import layers
from ndserve.core.errors import DeadlineMissed, InputError, Overloaded, TooLarge
from ndserve.server.async_context import AsyncContext
from tests.runtime.engines import MIB, engine_of
from tests.support import raw
from tests.support.checks import close
from tests.support.graphs import (
    compute_products,
    draw_matrices,
    random_stack,
    recurrent_network,
    write_onnx,
    write_products,
)
from tests.support.server import pack, serving, wait_until
from tests.support.slots import make_slot

MATRICES = draw_matrices(2, 16)


class Timed:
    """An engine behind a queue, whose runs take a set time for each row."""

    def __init__(self, engine, row_seconds=0.0):
        self.engine, self.slot, self.rows, run = engine, make_slot(engine), [], engine.run
        self.slot.queue.clock = time.perf_counter

        def timed(requests, stop=None):
            self.rows.append(rows := sum(request.rows for request in requests))
            time.sleep(rows * row_seconds)
            return run(requests, stop)

        engine.run = timed

    async def ask(self, inputs, timeout=None, outputs=None):
        with AsyncContext(self.slot, timeout, asyncio.Event().wait) as context:
            context.reserve((request := self.engine.make_request(inputs, outputs)).nbytes)
            context.use(context.admit("predict"))
            prediction = await context.run(request)
            context.succeed()
        return prediction

    def ask_together(self, count, *arguments):
        async def send():
            calls = (self.ask(*arguments) for _ in range(count))
            return await asyncio.gather(*calls, return_exceptions=True)

        return asyncio.run(send())


@pytest.fixture
def products(tmp_path):
    return write_products(tmp_path / "m.onnx", MATRICES)


def draw(rows):
    return np.random.default_rng(rows).standard_normal((rows, 16), "float32")


@pytest.mark.parametrize("rows", [257, 1000, 4099])
def test_the_parts_of_a_request_join_to_its_answer_and_count_as_one(products, rows):
    model = Timed(engine_of(products), 1e-5)
    close(asyncio.run(model.ask(draw(rows)))["output"], compute_products(draw(rows), MATRICES))
    assert len(model.rows) > 1 and sum(model.rows) == rows
    statistics, admission = model.slot.statistics, model.slot.admission
    assert (statistics.successes, statistics.rows) == (1, rows)
    assert (admission.requests, admission.bytes, model.slot.is_in_use) == (0, 0, False)


def test_rows_that_are_not_known_to_be_independent_are_never_cut(products, tmp_path):
    text = "g (float[N, 16] x) => (float[N, 16] y) { y = Softmax<axis = 0>(x) }"
    for engine in (
        engine_of(products, {"batching": False}),
        engine_of(write_onnx(tmp_path / "s.onnx", text)),
    ):
        model = Timed(engine)
        asyncio.run(model.ask(draw(5000)))
        assert model.rows == [5000]


def test_outputs_that_do_not_join_are_computed_whole(tmp_path):
    text = "g (float[N, 16] x) => (float[N, N] y) { t = Transpose(x) y = MatMul(x, t) }"
    model, x = (
        Timed(engine_of(write_onnx(tmp_path / "m.onnx", text), {"batching": True})),
        draw(300),
    )
    close(asyncio.run(model.ask(x))["y"], x @ x.T)


@pytest.mark.parametrize("rows", [100, 300])
def test_a_request_that_needs_more_than_a_run_may_take_is_answered(rows):
    """Each row takes 1.6 MB."""
    network = random_stack([layers.RepeatVector(25_000), layers.GlobalPooling("max")], (16,))
    model = Timed(engine_of(network, max_run_bytes=16 * MIB))
    close(asyncio.run(model.ask(draw(rows)))["output"], draw(rows))


def test_a_row_that_needs_more_than_a_run_may_take_is_refused():
    model = Timed(engine_of(random_stack([layers.SelfAttention(2)], (1, None)), max_run_bytes=MIB))
    with pytest.raises(TooLarge, match="--max-run-bytes"):
        asyncio.run(model.ask(np.ones((5, 1, 2000))))


def test_an_error_names_the_callers_row_and_shape():
    network = random_stack([layers.LastTimeStep(layers.LSTM(2))], (3, None))
    mask = np.ones((900, 2))
    mask[777] = 0
    with pytest.raises(InputError, match="row 777"):
        asyncio.run(
            Timed(engine_of(network)).ask({"input": np.ones((900, 3, 2)), "input_mask": mask})
        )
    pictures = Timed(engine_of(random_stack([layers.Conv2D(1, 3)], (1, None, None))))
    with pytest.raises(InputError, match=r"\[900, 1, 2, 2\]"):
        asyncio.run(pictures.ask(np.ones((900, 1, 2, 2))))


def test_a_small_request_passes_a_large_one(products):
    model = Timed(engine_of(products), 1e-3)

    async def send():
        large = asyncio.create_task(model.ask(draw(60_000), 600))
        while len(model.rows) < 2:
            await asyncio.sleep(0.01)
        small = await model.ask(draw(1))
        assert not large.done()
        large.cancel()
        return small

    close(asyncio.run(send())["output"], compute_products(draw(1), MATRICES))
    assert sum(model.rows) < 30_000 and model.slot.admission.requests == 0


def test_a_request_that_cannot_meet_its_deadline_is_given_up_early(products):
    model = Timed(engine_of(products), 1e-3)
    with pytest.raises(DeadlineMissed, match=r"would take about"):
        asyncio.run(model.ask(draw(60_000), 20))
    assert sum(model.rows) < 10_000
    whole = Timed(engine_of(products, {"batching": False}), 1e-3)
    whole.ask_together(2, draw(200))
    with pytest.raises(DeadlineMissed, match="would take about"):
        asyncio.run(whole.ask(draw(200), 0.1))
    assert whole.rows == [200, 200]


@pytest.mark.parametrize("batching", [True, False])
@pytest.mark.slow
def test_a_burst_of_costly_requests_after_cheap_ones_is_refused_and_not_kept_waiting(
    products, batching
):
    model = Timed(engine_of(products, {"batching": batching}), 1e-3)
    model.ask_together(50, draw(1))
    outcomes = [type(x).__name__ for x in model.ask_together(60, draw(300), 1.5)]
    assert outcomes.count("Prediction") >= 1 and outcomes.count(Overloaded.__name__) >= 54
    assert not any(isinstance(x, Exception) for x in model.ask_together(32, draw(1), 2))


def test_a_model_goes_on_while_its_variant_is_built():
    model, building, release = (
        Timed(engine_of(recurrent_network())),
        *(threading.Event() for _ in "ab"),
    )
    source_graph = model.engine.source.graph

    def held(variant):
        building.set()
        assert release.wait(30)
        return source_graph(variant)

    model.engine.source.graph = held

    async def send():
        inner = asyncio.create_task(model.ask(np.ones((1, 3, 2)), None, ["memory"]))
        await asyncio.to_thread(building.wait)
        assert list(await model.ask(np.ones((1, 3, 2)), 10)) == ["output"]
        release.set()
        assert list(await inner) == ["memory"]

    asyncio.run(send())


@pytest.mark.slow
def test_slow_readers_lose_their_answers_and_others_are_served(tmp_path):
    random_stack([layers.RepeatVector(1000)], (2,)).export(tmp_path / "m.onnx")
    body = msgpack.packb(pack(np.ones((3000, 2), "float32")))
    request = raw.post("/models/m/predict", body, "Content-Type: application/msgpack")
    with serving(tmp_path, "--max-queue-bytes", "60M") as server, ExitStack() as stack:
        for count in range(1, 5):
            stack.enter_context(raw.connect(server)).sendall(request)
            wait_until(lambda n=count: server.metric("batch_rows_sum") == 3001 * n - 1)
            wait_until(lambda: server.metric("queue_requests") == 0)
            # Only after a while does a reader count as slow.
            time.sleep(0.7)
            assert server.metric("queue_bytes") <= 60e6
            assert len(server.predict("m", {"input": np.ones((1, 2))})["output"]) == 1
        assert server.metric("errors_total", reason="slow_client") == 2
        assert server.metric("errors_total", reason="overload") == 0
        assert "Traceback" not in server.logged and "ASGI" not in server.logged
