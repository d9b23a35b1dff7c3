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


def is_fast(answer):
    """uvicorn writes the date first."""
    return answer.head.startswith(b"HTTP/1.1 200 OK\r\ncontent-type")


def ask(server, *requests):
    answers = []

    async def caller(connection, _):
        answers.extend([await connection.ask(request) for request in requests])

    asyncio.run(together(server.base_url.port, 1, caller))
    return answers


def warm(server, request):
    """Until the model is known to be quick, and this request's envelope is remembered."""
    wait_until(lambda: all(map(is_fast, ask(server, request, request))), 30)
