"""Single requests, for the measurements that wrk cannot make."""

import math
import time
from collections.abc import Callable
from http.client import HTTPConnection
from typing import Self

from benchmarks.bench import Failure
from benchmarks.setups import HOST, Post


class Refused(Failure):
    """The status was not 200."""


class Caller:
    """One connection, kept alive."""

    def __init__(self, port: int) -> None:
        self._connection = HTTPConnection(HOST, port, timeout=120)

    def __enter__(self) -> Self:
        self._connection.connect()
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def post(self, post: Post) -> bytes:
        headers = {"Content-Type": post.content_type, **post.headers}
        self._connection.request("POST", post.path, post.body, headers)
        return self._answer()

    def get(self, path: str) -> bytes:
        self._connection.request("GET", path)
        return self._answer()

    def _answer(self) -> bytes:
        response = self._connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise Refused(f"status {response.status}: {body[:300]!r}")
        return body


def paced(
    call: Callable[[], bytes], per_second: float, is_over: Callable[[], bool]
) -> tuple[list[float], set[bytes]]:
    """Milliseconds from when each call was due, so that a stall counts against all it delays."""
    delays, answers, due, end = [], set(), time.perf_counter(), math.inf
    while due < end:
        time.sleep(max(0, due - time.perf_counter()))
        answers.add(call())
        delays.append((time.perf_counter() - due) * 1e3)
        due += 1 / per_second
        # The calls that fell due during a last stall are still made.
        if is_over():
            end = min(end, time.perf_counter())
    return delays, answers
