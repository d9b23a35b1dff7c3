"""Runs one level of load, and sums it up."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from ndserve.cli.load.connections import Pool
from ndserve.cli.load.pacing import ClosedLoop, FixedRate
from ndserve.cli.load.results import Step
from ndserve.cli.load.tally import Tally
from ndserve.cli.load.target import Target

_TICK_SECONDS, _SHORTEST_TICK_SECONDS = 0.05, 0.002
# With no connection for this long, the server counts as gone.
_GONE_SECONDS = 2.0
_OPENING_SECONDS = 5.0
_BUSY_SHARE = 0.8
# Lateness matters from this many milliseconds, and from this share of the latency.
_LATE_MS, _LATE_SHARE = 1.0, 0.5
_ADVICE = "Give it a free core, or run several on other machines"


@dataclass(frozen=True)
class Load:
    concurrency: int
    seconds: float
    rate: float | None = None


# It is told the seconds so far and the tally, and may give a reason to stop.
Watch = Callable[[float, Tally], str | None]


def run_step(target: Target, load: Load, watch: Watch) -> tuple[Step, str | None]:
    """The step, and the reason if it ended early."""
    if sys.platform == "win32":
        return asyncio.run(_Run(target, load, watch).whole())
    import uvloop

    return uvloop.run(_Run(target, load, watch).whole())


class _Run:
    def __init__(self, target: Target, load: Load, watch: Watch) -> None:
        self._target, self._load, self._watch = target, load, watch
        self._tally = Tally()
        self._pacer = FixedRate(load.rate) if load.rate else ClosedLoop()
        self._seconds = 0.0

    async def whole(self) -> tuple[Step, str | None]:
        pool = Pool(self._target, self._load.concurrency, self._tally, self._pacer)
        try:
            await self._open(pool)
            began, busy = perf_counter(), _busy_seconds()
            self._pacer.start(began, self._load.seconds)
            stopped = await self._follow(pool, began)
            now = perf_counter()
            share = (_busy_seconds() - busy) / (now - began)
        finally:
            self._pacer.stop()
            await pool.close()
        if isinstance(self._pacer, FixedRate) and (unsent := self._pacer.unsent(now)):
            self._tally.failures["unsent"] = unsent
        self._tally.file(now - began)
        return self._step(share), stopped

    async def _open(self, pool: Pool) -> None:
        """Handshakes stay out of the figures."""
        deadline = perf_counter() + _OPENING_SECONDS
        while len(pool.open) < self._load.concurrency and perf_counter() < deadline:
            if pool.problem or self._watch(0, self._tally):
                return
            await asyncio.sleep(_SHORTEST_TICK_SECONDS)

    async def _follow(self, pool: Pool, began: float) -> str | None:
        """Until the last answer is in, since those that come last are the slow ones."""
        connected, elapsed, seconds = began, 0.0, self._load.seconds
        while True:
            # It looks most often around the end, whose time goes into the throughput.
            pause = max(seconds - elapsed, (elapsed - seconds) / 10, _SHORTEST_TICK_SECONDS)
            await asyncio.sleep(min(pause, _TICK_SECONDS))
            now = perf_counter()
            elapsed = now - began
            # A request that is never answered does not thin out the throughput of the others.
            self._seconds = elapsed if self._tally.fresh else self._seconds
            self._seconds = max(self._seconds, min(elapsed, seconds))
            self._tally.file(elapsed)
            if stopped := self._watch(elapsed, self._tally):
                return stopped
            if is_done := self._pacer.is_done(now):
                self._pacer.stop()
            waiting = [connection for connection in pool.open if connection.due is not None]
            for connection in waiting:
                if now - (connection.due or now) > self._target.timeout:
                    connection.drop("timeout")
            if pool.open or not pool.problem:
                connected = now
            elif is_done or now - connected > _GONE_SECONDS:
                return f"the server takes no more connections: {pool.problem}"
            if is_done and not waiting:
                return None

    def _step(self, busy_share: float) -> Step:
        tally = self._tally
        return Step(
            concurrency=self._load.concurrency,
            rate=self._load.rate,
            seconds=round(self._seconds, 3),
            succeeded=tally.latencies.count,
            failed=tally.failures.total(),
            failures=dict(sorted(tally.failures.items())),
            throughput=round(tally.latencies.count / self._seconds, 2),
            latency_ms=tally.latencies.summary(),
            warning=self._warning(busy_share),
            timeline=tally.timeline(),
        )

    def _warning(self, busy_share: float) -> str | None:
        if busy_share >= _BUSY_SHARE:
            return (
                f"the load generator ran or waited for a core {min(busy_share, 1):.0%} of the "
                f"time, so the server may be faster than this. {_ADVICE}"
            )
        late = self._pacer.lateness.summary() if isinstance(self._pacer, FixedRate) else None
        latency = self._tally.latencies.summary()
        if late and latency and late.p99 >= max(_LATE_MS, _LATE_SHARE * latency.p99):
            return (
                f"the load generator sent 1% of the requests {late.p99:.1f} ms late or more, and "
                f"the latencies include that. {_ADVICE}"
            )
        rate, connections = self._load.rate or 0, self._load.concurrency
        # By Little's law, with the latency of a request that waited for nothing.
        if latency and rate * latency.min / 1e3 >= _BUSY_SHARE * connections:
            return (
                f"{connections} connections are too few for this rate, since an answer takes at "
                f"least {latency.min:.1f} ms. Raise --concurrency"
            )
        return None


def _busy_seconds() -> float:
    """For which this thread has run or, as far as Linux tells, has waited for a core."""
    waited = 0.0
    with suppress(OSError):
        waited = int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return time.thread_time() + waited
