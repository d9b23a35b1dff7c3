"""How a model's queue groups texts, and keeps bulk requests from the rest."""

import asyncio
import threading

import pytest

import ndserve
from ndserve.core.errors import Overloaded
from ndserve.runtime.requests import RunRequest
from ndserve.server.async_context import AsyncContext
from ndserve.tasks.embed import Embed
from ndserve.tasks.texts import read_texts
from tests.support.checks import close
from tests.support.encoders import write_encoder
from tests.support.slots import make_slot
from tests.tasks.test_texts import draw_texts, embed_each, record_runs


@pytest.fixture
def encoder(tmp_path):
    return write_encoder(tmp_path, max_tokens=64)


@pytest.fixture
def model(encoder, monkeypatch):
    """The budget of a run grows with the cores."""
    monkeypatch.setattr("ndserve.runtime.engine.count_threads", lambda: 1)
    return ndserve.load(encoder.folder, device="cpu")


async def embed(slot, items, timeout=None):
    texts = read_texts(slot.queue.engine, items)
    texts.tokenize_all()
    task, data = Embed(slot.queue.engine).take_texts(texts)
    with AsyncContext(slot, timeout, asyncio.Event().wait) as context:
        context.use(context.admit("embed"))
        data = task.prepare(data)
        while isinstance(data, RunRequest):
            data = task.finish(await context.run(data))
        context.succeed()
    return data


def test_waiting_texts_join_those_of_like_length_and_not_their_neighbours(encoder, model):
    slot, shapes = make_slot(model._engine), record_runs(model)
    texts = ["bird " * count for count in (1, 60, 2, 59, 1, 60)]

    async def send():
        return await asyncio.gather(*(embed(slot, [text]) for text in texts))

    for [vector], text in zip(asyncio.run(send()), texts, strict=True):
        close(vector, encoder.embed(text))
    assert shapes == [(3, 4), (3, 62)]


def hold_bulk_runs(engine):
    """A bulk request's runs do not end until the event is set."""
    release, run = threading.Event(), engine.run

    def held(requests, stop=None):
        assert not requests[0].tokens.is_bulk or release.wait(30)
        return run(requests, stop)

    engine.run = held
    return release


def test_a_query_is_answered_while_a_bulk_request_runs(encoder, model):
    slot, release = make_slot(model._engine), hold_bulk_runs(model._engine)
    many = draw_texts(2000)

    async def send():
        bulk = asyncio.create_task(embed(slot, many))
        await asyncio.sleep(0)
        query = await embed(slot, ["good bird"])
        assert (bulk.done(), slot.admission.requests, slot.admission.backlog_seconds) == (
            False,
            1,
            0,
        )
        release.set()
        return query, await bulk

    query, bulk = asyncio.run(send())
    close(query[0], encoder.embed("good bird"))
    close(bulk[::200], embed_each(encoder, many[::200]))
    assert (slot.admission.requests, slot.admission.bytes) == (0, 0)


def test_bulk_work_that_would_miss_its_deadline_behind_other_work_is_refused_at_once(model):
    slot, many = make_slot(model._engine), draw_texts(2000)
    release = hold_bulk_runs(model._engine)

    async def send():
        first = asyncio.create_task(embed(slot, many))
        await asyncio.sleep(0.01)
        slot.queue.get_loop_state().bulk.order.learn(seconds=1, values=1000)
        with pytest.raises(Overloaded, match="too near the deadline"):
            await embed(slot, many, timeout=1)
        release.set()
        await first

    asyncio.run(send())
    assert slot.admission.requests == 0


def test_bulk_requests_end_one_after_another_and_a_small_one_passes(model):
    slot, shapes, ends = make_slot(model._engine), record_runs(model), {}

    async def send_one(name, count):
        await embed(slot, ["bird " * 62] * count)
        ends[name] = len(shapes)

    async def send():
        await asyncio.gather(*map(send_one, ["first", "second", "small"], [400, 400, 40]))

    asyncio.run(send())
    # A run holds four of these texts, so the three have 100, 100 and 10 runs.
    assert ends["small"] < 30 and ends["first"] < 125 and ends["second"] == 210
