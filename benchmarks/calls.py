"""Single requests, for the measurements that wrk cannot make."""

from http.client import HTTPConnection
from typing import Self

from benchmarks.bench import Failure
from benchmarks.setups import HOST, Post


class Refused(Failure):
    """The status was not 200."""


class Caller:
    """One connection, kept alive."""

    def __init__(self, port: int) -> None:
        self._connection = HTTPConnection(HOST, port, timeout=60)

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
