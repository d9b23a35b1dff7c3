"""Keeps connections open to the target, each with one request at a time.

A request is one write of bytes that were built once, and its answer is parsed in C. An HTTP client
library would take longer over a request than the server does.
"""

import asyncio
from time import perf_counter
from typing import Protocol, cast

import httptools

from ndserve.cli.load.tally import Tally
from ndserve.cli.load.target import Target

_PAUSE_SECONDS = 0.1


class Feeder(Protocol):
    def on_free(self, connection: "Connection", now: float) -> None:
        """The connection can take a request."""

    def on_lost(self, connection: "Connection") -> None: ...


class Connection(asyncio.Protocol):
    def __init__(self, request: bytes, tally: Tally, feeder: Feeder) -> None:
        # When the request in flight was due, which is where its latency starts.
        self.due: float | None = None
        self.was_answered = False
        self.closed = asyncio.Event()
        self._request, self._tally, self._feeder = request, tally, feeder
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # uvloop would otherwise hold a small write back until the loop's turn is over.
        self._transport.set_write_buffer_limits(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end("connection")

    def send(self, due: float) -> None:
        self.due = due
        if not self._transport.is_closing():
            self._transport.write(self._request)

    def drop(self, failure: str | None = None) -> None:
        """Close it. A request in flight counts as this failure, or without one not at all."""
        self._end(failure)
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.drop("connection")

    def on_message_complete(self) -> None:
        now, status = perf_counter(), self._parser.get_status_code()
        if status < 200:
            return
        if self.due is None:
            # Some servers send a 408 before they close an idle connection.
            self.drop()
            return
        if status < 300:
            self._tally.fresh.append(now - self.due)
        else:
            self._tally.failures[str(status)] += 1
        self.due, self.was_answered = None, True
        if self._parser.should_keep_alive():
            self._feeder.on_free(self, now)
        else:
            self.drop()

    def _end(self, failure: str | None) -> None:
        if failure and self.due is not None:
            self._tally.failures[failure] += 1
        self.due = None
        if not self.closed.is_set():
            self.closed.set()
            self._feeder.on_lost(self)


class Pool:
    """A connection that closes is replaced. Its request is never sent again."""

    def __init__(self, target: Target, size: int, tally: Tally, feeder: Feeder) -> None:
        self.open: set[Connection] = set()
        # Why the latest try to connect failed, unless one has succeeded since.
        self.problem: str | None = None
        self._target, self._tally, self._feeder = target, tally, feeder
        self._keepers = [asyncio.create_task(self._keep_one()) for _ in range(size)]

    async def close(self) -> None:
        for connection in list(self.open):
            connection.drop()
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.wait(self._keepers)

    async def _keep_one(self) -> None:
        while True:
            connection = await self._connected()
            if connection and not connection.closed.is_set():
                self.open.add(connection)
                self._feeder.on_free(connection, perf_counter())
                await connection.closed.wait()
                self.open.remove(connection)
            if not (connection and connection.was_answered):
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _connected(self) -> Connection | None:
        target, loop = self._target, asyncio.get_running_loop()
        connection = Connection(target.request, self._tally, self._feeder)
        try:
            async with asyncio.timeout(target.timeout):
                await loop.create_connection(lambda: connection, *target.address, ssl=target.tls)
        except OSError as error:
            self.problem = error.strerror or str(error) or "timed out"
            self._tally.failures["connection"] += 1
            return None
        self.problem = None
        return connection
