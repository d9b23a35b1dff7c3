"""Sends raw requests, and tells whether the fast path answered them."""

import asyncio

import msgpack
import numpy as np

from tests.support.load import together
from tests.support.server import unpack, wait_until


def output(answer):
    assert answer.status == 200, answer.body
    if b"inference-header-content-length" in answer.head:
        return np.frombuffer(answer.body.partition(b"}]}")[2], np.float32).reshape(-1, 2)
    return unpack(msgpack.unpackb(answer.body)["outputs"]["output"])


def ask(server, *requests):
    answers = []

    async def caller(connection, _):
        answers.extend([await connection.ask(request) for request in requests])

    asyncio.run(together(server.base_url.port, 1, caller))
    return answers


def answered_fast(server):
    """How many requests the fast path has answered so far."""
    return server.metric("fast_path_requests_total")


def ask_ordinary(server, *requests):
    """As `ask`, and fails if the fast path answers any of them."""
    before = answered_fast(server)
    answers = ask(server, *requests)
    assert answered_fast(server) == before
    return answers


def warm(server, request):
    """Until the model is known to be quick, and this request's template is remembered."""

    def both_are_fast():
        before = answered_fast(server)
        ask(server, request, request)
        return answered_fast(server) == before + 2

    wait_until(both_are_fast, 30)
