"""Keeps connections open to the target, each with one request at a time, and paces them.

A request is one write of bytes that were built once, and its answer is parsed in C. An HTTP client
library would take longer over a request than the server does.
"""

import asyncio
import math
import threading
from time import perf_counter
from typing import cast

import httptools

from ndserve.cli.load.stats import Histogram, StepStats
from ndserve.cli.load.target import Target

_PAUSE_SECONDS = 0.1
# Waking more often would cost more than it gains. Each answer sends what is due as well.
_SHORTEST_SLEEP = 2e-4
# For this long after its end, a schedule may still send what is overdue.
_GRACE_SECONDS = 1.0


class Connection(asyncio.Protocol):
    def __init__(self, request: bytes, stats: StepStats, pacer: "Pacer") -> None:
        # The latency of the request in flight starts at the time when it was due.
        self.due: float | None = None
        self.was_answered = False
        self.closed = asyncio.Event()
        self._request, self._stats, self._pacer = request, stats, pacer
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
        """Close the connection. A request in flight is counted only if a `failure` is named."""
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
            self._stats.new_latencies.append(now - self.due)
        else:
            self._stats.failures[str(status)] += 1
        self.due, self.was_answered = None, True
        if self._parser.should_keep_alive():
            self._pacer.on_free(self, now)
        else:
            self.drop()

    def _end(self, failure: str | None) -> None:
        if failure and self.due is not None:
            self._stats.failures[failure] += 1
        self.due = None
        if not self.closed.is_set():
            self.closed.set()
            self._pacer.on_lost(self)


class Pool:
    """A connection that closes is replaced. Its request is never sent again."""

    def __init__(self, target: Target, size: int, stats: StepStats, pacer: "Pacer") -> None:
        self.open: set[Connection] = set()
        # This says why the latest try to connect failed, unless one has succeeded since.
        self.problem: str | None = None
        self._target, self._stats, self._pacer = target, stats, pacer
        self._tasks = [asyncio.create_task(self._keep_open()) for _ in range(size)]

    async def close(self) -> None:
        for connection in list(self.open):
            connection.drop()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _keep_open(self) -> None:
        while True:
            connection = await self._connect()
            if connection and not connection.closed.is_set():
                self.open.add(connection)
                self._pacer.on_free(connection, perf_counter())
                await connection.closed.wait()
                self.open.remove(connection)
            if not (connection and connection.was_answered):
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _connect(self) -> Connection | None:
        target, loop = self._target, asyncio.get_running_loop()
        connection = Connection(target.request, self._stats, self._pacer)
        try:
            async with asyncio.timeout(target.timeout):
                await loop.create_connection(lambda: connection, *target.address, ssl=target.tls)
        except OSError as error:
            self.problem = error.strerror or str(error) or "timed out"
            self._stats.failures["connection"] += 1
            return None
        self.problem = None
        return connection


class Pacer:
    """Decides when requests are sent. This one sends as soon as a connection is answered."""

    def __init__(self) -> None:
        # The dict is an ordered set, and the connection that was freed last is used first.
        self._idle: dict[Connection, None] = {}
        self._end = -math.inf

    def start(self, now: float, seconds: float) -> None:
        self._end = now + seconds
        while self._idle:
            self._idle.popitem()[0].send(perf_counter())

    def on_free(self, connection: Connection, now: float) -> None:
        if now < self._end:
            connection.send(now)
        else:
            self._idle[connection] = None

    def on_lost(self, connection: Connection) -> None:
        self._idle.pop(connection, None)

    def is_done(self, now: float) -> bool:
        return now >= self._end

    def stop(self) -> None:
        self._end = -math.inf


class FixedRatePacer(Pacer):
    """Request n is due at n / rate, whatever became of the others, and its latency starts then.

    So a server that stalls is charged for every request that had to wait. Those that wait for a
    connection are only a count, and take no memory.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        # Lateness is the generator's own delay, when it had a connection at hand.
        self.lateness = Histogram()
        self._late: list[float] = []
        self._rate = rate
        self._began, self._sent, self._total = 0.0, 0, 0
        self._stopped = threading.Event()
        self._clock: threading.Thread | None = None

    def start(self, now: float, seconds: float) -> None:
        self._began, self._end = now, now + seconds
        self._total = max(1, round(seconds * self._rate))
        self._clock = threading.Thread(target=self._tick, args=[asyncio.get_running_loop()])
        self._clock.start()

    def on_free(self, connection: Connection, now: float) -> None:
        if self._idle:
            self._idle[connection] = None
            self._send_due()
        elif (due := self._take_due(now)) is not None:
            connection.send(due)
        else:
            self._idle[connection] = None

    def is_done(self, now: float) -> bool:
        self.lateness.add(self._late)
        self._late.clear()
        return now >= self._end + (_GRACE_SECONDS if self._sent < self._total else 0)

    def count_unsent(self, now: float) -> int:
        """Count the requests that are due and wait for a connection."""
        return max(0, min(self._total, int((now - self._began) * self._rate)) - self._sent)

    def stop(self) -> None:
        self._stopped.set()
        if self._clock:
            self._clock.join()

    def _take_due(self, now: float) -> float | None:
        """Claim the next request if it is due, and return the time when it was."""
        due = self._began + self._sent / self._rate
        if due > now or self._sent == self._total or self._stopped.is_set():
            return None
        self._sent += 1
        return due

    def _send_due(self) -> None:
        while self._idle and (due := self._take_due(now := perf_counter())) is not None:
            self._late.append(now - due)
            self._idle.popitem()[0].send(due)

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        """This runs in a thread: the loop's timers count milliseconds, and answers take less."""
        pause = 0.0
        while not self._stopped.wait(pause):
            elapsed = perf_counter() - self._began
            loop.call_soon_threadsafe(self._send_due)
            following = (math.floor(elapsed * self._rate) + 1) / self._rate
            pause = max(following - (perf_counter() - self._began), _SHORTEST_SLEEP)
