"""When requests are sent: as soon as the last is answered, or on a schedule."""

import asyncio
import math
import threading
from time import perf_counter

from ndserve.cli.load.connections import Connection
from ndserve.cli.load.tally import Histogram

# Waking more often would cost more than it gains. Each answer sends what is due as well.
_SHORTEST_SLEEP = 2e-4
# How long after its end a schedule may still send what is overdue.
_GRACE_SECONDS = 1.0


class ClosedLoop:
    def __init__(self) -> None:
        # An ordered set. The latest to be freed is used first.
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


class FixedRate(ClosedLoop):
    """Request n is due at n / rate, whatever became of the others, and its latency starts then.

    So a server that stalls is charged for every request that had to wait. Those that wait for a
    connection are only a count, and take no memory.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        # How late the generator itself was, with a connection at hand.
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
        elif (due := self._take(now)) is not None:
            connection.send(due)
        else:
            self._idle[connection] = None

    def is_done(self, now: float) -> bool:
        self.lateness.add(self._late)
        self._late.clear()
        return now >= self._end + (_GRACE_SECONDS if self._sent < self._total else 0)

    def unsent(self, now: float) -> int:
        """The requests that are due and wait for a connection."""
        return max(0, min(self._total, int((now - self._began) * self._rate)) - self._sent)

    def stop(self) -> None:
        self._stopped.set()
        if self._clock:
            self._clock.join()

    def _take(self, now: float) -> float | None:
        """When the next request was due, if it is."""
        due = self._began + self._sent / self._rate
        if due > now or self._sent == self._total or self._stopped.is_set():
            return None
        self._sent += 1
        return due

    def _send_due(self) -> None:
        while self._idle and (due := self._take(now := perf_counter())) is not None:
            self._late.append(now - due)
            self._idle.popitem()[0].send(due)

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        """In a thread, since the loop's timers count in milliseconds, and an answer takes less."""
        pause = 0.0
        while not self._stopped.wait(pause):
            elapsed = perf_counter() - self._began
            loop.call_soon_threadsafe(self._send_due)
            following = (math.floor(elapsed * self._rate) + 1) / self._rate
            pause = max(following - (perf_counter() - self._began), _SHORTEST_SLEEP)
