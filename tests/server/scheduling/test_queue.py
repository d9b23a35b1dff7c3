import asyncio
import gc
import threading
import weakref

import numpy as np
import pytest

import ndserve
from ndserve import InputError, Network, layers
from ndserve.server.context import RequestContext
from ndserve.server.scheduling.run_cost import RunCost
from tests.support.graphs import random_stack, recurrent_network, write_onnx
from tests.support.slots import make_slot


class Waiter(RequestContext):
    def complete(self, outcome):
        self.is_queued = False
        if isinstance(outcome, Exception):
            self.answer.set_exception(outcome)
        else:
            self.answer.set_result(outcome)


class Watched:
    """A real engine behind a queue, with a record of its runs and a clock that it controls."""

    def __init__(self, network, seconds_per_row=1e-6, seconds_to_join=0.0, **settings):
        self.model = ndserve.load(network, settings=settings)
        self.engine = self.model._engine
        self.slot = make_slot(self.engine)
        self.queue = self.slot.queue
        self.batches, self.threads, self.now = [], [], 0.0
        self.queue.clock = lambda: self.now
        self.seconds_to_join, run = seconds_to_join, self.engine.run

        def recorded(requests, stop=None):
            self.batches.append(len(requests))
            self.threads.append(threading.current_thread())
            self.now += 1e-5 + seconds_per_row * sum(request.rows for request in requests)
            self.now += self.seconds_to_join * len(requests) if len(requests) > 1 else 0
            return run(requests, stop)

        self.engine.run = recorded

    def submit(self, *arguments):
        job = Waiter(self.slot, None)
        job.use(self.queue)
        job.answer = asyncio.get_running_loop().create_future()
        job.set_request(self.engine.make_request(*arguments))
        job.is_queued = True
        self.queue.submit(job)
        return job

    def together(self, inputs, states=None, leaving=()):
        """Send requests in one turn of the event loop."""

        async def send():
            pairs = zip(inputs, states or [None] * len(inputs), strict=True)
            jobs = [self.submit(x, None, state) for x, state in pairs]
            for index in leaving:
                jobs[index].release()
                jobs[index].answer.cancel()
            return await asyncio.gather(*(job.answer for job in jobs), return_exceptions=True)

        self.batches.clear()
        self.threads.clear()
        return asyncio.run(send())


DOUBLE = Network.stack([layers.Scale(2.0)], (None,))


def test_waiting_requests_of_one_shape_share_a_run_and_get_their_own_rows():
    watched, random = Watched(DOUBLE), np.random.default_rng(0)
    inputs = [random.random((random.integers(1, 4), 2 + n // 10), "float32") for n in range(20)]
    watched.together(inputs)
    for x, answer in zip(inputs, watched.together(inputs), strict=True):
        np.testing.assert_array_equal(answer["output"], 2 * x, strict=True)
    assert watched.batches == [10, 10]


def test_a_batch_keeps_to_max_batch_size():
    watched = Watched(DOUBLE, max_batch_size=4)
    watched.together([[[1.0]]] * 11)
    assert watched.batches == [1, 4, 4, 2]


@pytest.mark.parametrize("batching", [None, False])
def test_rows_that_mix_or_an_owner_who_says_no_prevent_batching(batching):
    network = (
        DOUBLE if batching is False else Network.stack([layers.ReshapeBatch((-1, 2), "f")], (4,))
    )
    watched = Watched(network, batching=batching)
    watched.together([np.ones((1, 4))] * 4)
    assert watched.batches == [1] * 4


def test_a_request_that_fails_in_the_graph_harms_no_other():
    watched = Watched(random_stack([layers.Subset(0, 0), layers.Embedding(5, 2)], (2,)))
    [want] = watched.together([[[1, 0]]])
    good, bad, other = watched.together([[[1, 0]], [[99, 0]], [[1, 0]]])
    assert watched.batches[0] == 3
    assert isinstance(bad, InputError)
    np.testing.assert_equal([good["output"], other["output"]], [want["output"]] * 2)


def test_sequences_at_different_points_share_a_run():
    watched, x = Watched(recurrent_network()), np.random.default_rng(0).normal(size=(1, 3, 2))
    want = watched.model.predict(x)["output"]
    watched.together([x[..., 0]], [{}])
    [first] = watched.together([x[..., 0]], [{}])
    second, restarted = watched.together([x[..., 1], x[..., :1]], [first.state, {}])
    assert watched.batches == [2]
    np.testing.assert_allclose(second["output"], want[..., 1], atol=1e-6)
    np.testing.assert_allclose(restarted["output"], want[..., :1], atol=1e-6)


def test_only_runs_known_to_be_short_stay_on_the_event_loop():
    watched, here = Watched(DOUBLE, seconds_per_row=1e-4), threading.current_thread()

    def runs_inline(shape):
        watched.together([np.ones(shape)])
        return watched.threads == [here]

    shapes = [(1, 2), (1, 2), (100, 2), (1, 3)]
    assert [runs_inline(shape) for shape in shapes] == [False, True, False, False]


def test_batching_stops_where_it_does_not_pay_and_resumes_when_it_does():
    watched = Watched(DOUBLE, seconds_per_row=1e-4, seconds_to_join=1e-4)
    watched.together([[[1.0]]] * 40)
    watched.together([[[1.0]]] * 300)
    assert watched.batches.count(1) > 280 and max(watched.batches) == 4
    watched.seconds_to_join = 0
    watched.together([[[1.0]]] * 300)
    assert sum(size for size in watched.batches if size > 4) > 200


def test_a_batch_of_short_requests_is_cut_short_and_stays_on_the_event_loop():
    watched = Watched(DOUBLE, seconds_per_row=1e-3)
    watched.together([[[1.0]]] * 2)
    watched.together([[[1.0]]] * 12)
    assert watched.batches == [4, 4, 4]
    assert set(watched.threads) == {threading.current_thread()}


def test_a_short_request_is_watched_behind_a_run_whose_caller_has_left():
    watched, began, release = Watched(DOUBLE), threading.Event(), threading.Event()
    watched.together([[[1.0]]])
    watched.engine.run = lambda requests, stop: began.set() or [release.wait(30)]

    async def leave():
        assert watched.queue.is_clear(watched.queue.get_loop_state(), 1)
        slow = watched.submit([[1.0, 2.0]])
        await asyncio.to_thread(began.wait, 30)
        slow.release()
        await asyncio.sleep(0)
        assert not watched.queue.is_clear(watched.queue.get_loop_state(), 1)
        release.set()

    asyncio.run(leave())


def test_a_row_is_not_taken_for_short_by_its_share_of_a_large_run():
    cost = RunCost()
    cost.learn(0.1, 1000, shared=False)
    assert not cost.is_short(1)
    cost.learn(0.001, 1, shared=False)
    assert cost.is_short(1)


@pytest.mark.parametrize(("seconds", "batches"), [(0.004, [2, 1, 1]), (1e-6, [3, 1])])
def test_a_request_passes_another_to_join_a_batch_only_if_all_are_short(seconds, batches):
    watched, narrow, wide = Watched(DOUBLE, seconds), [[1.0]], [[1.0, 2.0]]
    watched.together([narrow, wide])
    answers = watched.together([narrow, [[2.0]], wide, [[3.0]]])
    assert watched.batches == batches
    assert [answer["output"].tolist() for answer in answers] == [[[2]], [[4]], [[2, 4]], [[6]]]


def test_a_cancelled_request_is_never_run():
    watched = Watched(DOUBLE, seconds_per_row=1.0)
    *_, last = watched.together([[[1.0]], [[2.0]], [[3.0]], [[4.0]]], leaving=(0, 2))
    assert (watched.batches, last["output"].item()) == ([1, 1], 8)


def answers_together(watched, requests):
    async def send():
        jobs = [watched.submit(*x) for x in requests]
        return await asyncio.gather(*(job.answer for job in jobs))

    # One round builds the graph and one learns its cost, so only the third may be batched.
    return [asyncio.run(send()) for _ in range(3)][-1]


def test_the_owners_word_on_batching_does_not_reach_inner_values(tmp_path):
    text = "g (float[N, 2] x) => (float[N, 2] y) { t = Transpose(x) y = Transpose(t) }"
    watched = Watched(write_onnx(tmp_path / "g.onnx", text), batching=True)
    answers = answers_together(watched, [([[1, 2]], ["t"]), ([[30, 40]], ["t"])])
    assert [answer["t"].tolist() for answer in answers] == [[[1], [2]], [[30], [40]]]
    answers_together(watched, [([[1, 2]],), ([[30, 40]],)])
    assert watched.batches[-1] == 2


def test_one_callers_optional_input_does_not_reach_another(tmp_path):
    text = "g (float[N, 1] x, float[1] k) => (float[N, 1] y) <float[1] k = {2}> { y = Mul(x, k) }"
    watched = Watched(write_onnx(tmp_path / "g.onnx", text), batching=True)
    requests = [({"x": [[1]], **more},) for more in ({"k": [3]}, {}, {"k": [4]}, {"k": [5]})]
    assert [answer["y"].item() for answer in answers_together(watched, requests)] == [3, 2, 4, 5]


def test_an_event_loop_that_closes_during_a_run_does_not_block_the_next():
    watched, may_end = Watched(DOUBLE), threading.Event()
    run = watched.engine.run
    watched.engine.run = lambda *arguments: may_end.wait(60) and run(*arguments)

    async def send(seconds):
        return await asyncio.wait_for(watched.submit([[1]]).answer, seconds)

    with pytest.raises(TimeoutError):
        asyncio.run(send(0.05))
    may_end.set()
    assert asyncio.run(send(10))["output"].tolist() == [[2]]


def test_a_request_that_a_closed_event_loop_left_waiting_is_freed():
    watched, loop = Watched(DOUBLE), asyncio.new_event_loop()
    x = np.ones((1, 1), "float32")
    loop.call_soon(watched.submit, x)
    loop.stop()
    loop.run_forever()
    loop.close()
    left = weakref.ref(x)
    del x, loop
    gc.collect()
    assert left() is not None
    watched.together([[[1.0]]])
    gc.collect()
    assert left() is None
