"""Runs a load test: a warm-up, then a sweep or a search in steps, and the check of thresholds."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter

from ndserve.cli.load.connections import FixedRatePacer, Pacer, Pool
from ndserve.cli.load.report import Report, Step, describe_load, format_number
from ndserve.cli.load.stats import StepStats
from ndserve.cli.load.target import Target

_TICK_SECONDS, _SHORTEST_TICK_SECONDS = 0.05, 0.002
# With no connection for this long, the server counts as gone.
_GONE_SECONDS = 2.0
_OPENING_SECONDS = 5.0
_BUSY_SHARE = 0.8
# Lateness matters from this many milliseconds, and from this share of the latency.
_LATE_MS, _LATE_SHARE = 1.0, 0.5
_ADVICE = "Give it a free core, or run several on other machines"
# The search ends when the rate is known to within this share.
_PRECISION = 0.05
_MOST_HALVINGS = 9


@dataclass(frozen=True)
class Load:
    concurrency: int
    seconds: float
    rate: float | None = None


# The callback gets the seconds and the statistics so far, and may return a reason to stop.
ProgressCallback = Callable[[float, StepStats], str | None]


def run_step(target: Target, load: Load, on_progress: ProgressCallback) -> tuple[Step, str | None]:
    """Run one level of load. Return its figures, and the reason if it ended early."""
    if sys.platform == "win32":
        return asyncio.run(_StepRunner(target, load, on_progress).run())
    import uvloop

    return uvloop.run(_StepRunner(target, load, on_progress).run())


class _StepRunner:
    def __init__(self, target: Target, load: Load, on_progress: ProgressCallback) -> None:
        self._target, self._load, self._on_progress = target, load, on_progress
        self._stats = StepStats()
        self._pacer = FixedRatePacer(load.rate) if load.rate else Pacer()
        self._seconds = 0.0

    async def run(self) -> tuple[Step, str | None]:
        pool = Pool(self._target, self._load.concurrency, self._stats, self._pacer)
        try:
            await self._wait_for_connections(pool)
            began, busy = perf_counter(), _measure_busy_seconds()
            self._pacer.start(began, self._load.seconds)
            stopped = await self._monitor(pool, began)
            now = perf_counter()
            share = (_measure_busy_seconds() - busy) / (now - began)
        finally:
            self._pacer.stop()
            await pool.close()
        if isinstance(self._pacer, FixedRatePacer) and (unsent := self._pacer.count_unsent(now)):
            self._stats.failures["unsent"] = unsent
        self._stats.flush(now - began)
        return self._summarize(share), stopped

    async def _wait_for_connections(self, pool: Pool) -> None:
        """Handshakes stay out of the figures."""
        deadline = perf_counter() + _OPENING_SECONDS
        while len(pool.open) < self._load.concurrency and perf_counter() < deadline:
            if pool.problem or self._on_progress(0, self._stats):
                return
            await asyncio.sleep(_SHORTEST_TICK_SECONDS)

    async def _monitor(self, pool: Pool, began: float) -> str | None:
        """Wait until the last answer is in, since those that come last are the slow ones."""
        connected, elapsed, seconds = began, 0.0, self._load.seconds
        while True:
            # The loop wakes most often around the end, whose time goes into the throughput.
            pause = max(seconds - elapsed, (elapsed - seconds) / 10, _SHORTEST_TICK_SECONDS)
            await asyncio.sleep(min(pause, _TICK_SECONDS))
            now = perf_counter()
            elapsed = now - began
            # A request that is never answered does not thin out the throughput of the others.
            self._seconds = elapsed if self._stats.new_latencies else self._seconds
            self._seconds = max(self._seconds, min(elapsed, seconds))
            self._stats.flush(elapsed)
            if stopped := self._on_progress(elapsed, self._stats):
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

    def _summarize(self, busy_share: float) -> Step:
        stats = self._stats
        return Step(
            concurrency=self._load.concurrency,
            rate=self._load.rate,
            seconds=round(self._seconds, 3),
            succeeded=stats.latencies.count,
            failed=stats.failures.total(),
            failures=dict(sorted(stats.failures.items())),
            throughput=round(stats.latencies.count / self._seconds, 2),
            latency_ms=stats.latencies.summarize(),
            warning=self._find_warning(busy_share),
            timeline=stats.finish_timeline(),
        )

    def _find_warning(self, busy_share: float) -> str | None:
        if busy_share >= _BUSY_SHARE:
            return (
                f"the load generator ran or waited for a core {min(busy_share, 1):.0%} of the "
                f"time, so the server may be faster than this. {_ADVICE}"
            )
        late = self._pacer.lateness.summarize() if isinstance(self._pacer, FixedRatePacer) else None
        latency = self._stats.latencies.summarize()
        if late and latency and late.p99 >= max(_LATE_MS, _LATE_SHARE * latency.p99):
            return (
                f"the load generator sent 1% of the requests {late.p99:.1f} ms late or more, and "
                f"the latencies include that. {_ADVICE}"
            )
        rate, connections = self._load.rate or 0, self._load.concurrency
        # Little's law gives the connections needed, from a request that waited for nothing.
        if latency and rate * latency.min / 1e3 >= _BUSY_SHARE * connections:
            return (
                f"{connections} connections are too few for this rate, since an answer takes at "
                f"least {latency.min:.1f} ms. Raise --concurrency"
            )
        return None


def _measure_busy_seconds() -> float:
    """Return how long this thread has run or, as far as Linux tells, has waited for a core."""
    waited = 0.0
    with suppress(OSError):
        waited = int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return time.thread_time() + waited


@dataclass(frozen=True)
class Thresholds:
    p99_ms: float | None = None
    failed_percent: float | None = None
    throughput: float | None = None

    def list_misses(self, step: Step) -> Iterator[str]:
        if step.latency_ms is None:
            yield "no request succeeded"
            return
        if self.p99_ms is not None and step.latency_ms.p99 > self.p99_ms:
            yield f"p99 is {format_number(step.latency_ms.p99)} ms, over {self.p99_ms:g} ms"
        # A refusal is quick and has no latency, so it must not be a way to meet a threshold.
        allowed = self.failed_percent or (100 if self == Thresholds() else 0)
        percent = 100 * step.failed / (step.failed + step.succeeded)
        if percent > allowed:
            yield f"{step.failed:,} requests failed, which is {percent:.3g}%, over {allowed:g}%"


class Observer:
    """An observer is told of a test as it goes. This one does nothing."""

    def track_progress(
        self, load: Load, *, is_warm_up: bool
    ) -> AbstractContextManager[ProgressCallback]:
        return nullcontext(lambda elapsed, stats: None)

    def show_step(self, step: Step) -> None:
        pass


class _Stopped(Exception):
    """The test has ended early, and its report says why."""


class LoadTest:
    def __init__(
        self, target: Target, warm_up: float, thresholds: Thresholds, observer: Observer
    ) -> None:
        self._target, self._warm_up = target, warm_up
        self._thresholds, self._observer = thresholds, observer
        self._report = Report(
            url=str(target.url),
            model=target.model,
            version=target.version,
            request=target.description,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            max_p99_ms=thresholds.p99_ms,
        )

    def sweep(self, loads: Sequence[Load]) -> Report:
        """Every step has to meet the thresholds, but only the best has to reach the throughput."""
        report = self._report
        with suppress(_Stopped):
            for load in loads:
                step = self._add_step(load)
                report.missed += self._list_misses(step)
            self._check_throughput(max(step.throughput for step in report.steps))
        return report

    def find_rate(self, load: Load) -> Report:
        """A closed loop comes first, since no rate above its throughput can be kept up."""
        report = self._report

        def passes(rate: float) -> bool:
            if self._is_hopeless(report.steps[-1]):
                return False
            return not self._list_misses(self._add_step(replace(load, rate=rate)))

        with suppress(_Stopped):
            report.highest_rate = find_highest_passing(passes, self._add_step(load).throughput)
            if report.highest_rate:
                self._check_throughput(report.highest_rate)
            else:
                why = "; ".join(self._list_misses(report.steps[-1]))
                report.missed.append(f"no rate meets the thresholds; {why}")
        return report

    def _is_hopeless(self, step: Step) -> bool:
        """Whether even requests that had the server to themselves were all too slow."""
        budget, latency = self._thresholds.p99_ms, step.latency_ms
        if not (budget and latency and step.rate):
            return False
        return latency.min > budget and latency.p50 / 1000 < 1 / step.rate

    def _list_misses(self, step: Step) -> list[str]:
        where = describe_load(step.concurrency, step.rate)
        return [f"{where}, {miss}" for miss in self._thresholds.list_misses(step)]

    def _check_throughput(self, best: float) -> None:
        if (least := self._thresholds.throughput) and best < least:
            self._report.missed.append(f"{format_number(best)} requests a second, under {least:g}")

    def _add_step(self, load: Load) -> Step:
        report = self._report
        if self._warm_up and not report.steps:
            self._run_step(replace(load, seconds=self._warm_up), is_warm_up=True)
        if not report.stopped:
            report.steps.append(self._run_step(load, is_warm_up=False))
            self._observer.show_step(report.steps[-1])
        if report.stopped:
            raise _Stopped
        return report.steps[-1]

    def _run_step(self, load: Load, *, is_warm_up: bool) -> Step:
        with self._observer.track_progress(load, is_warm_up=is_warm_up) as on_progress:
            step, self._report.stopped = run_step(self._target, load, on_progress)
        return step


def find_highest_passing(passes: Callable[[float], bool], ceiling: float) -> float | None:
    """Search by bisection. The result is a rate that was tried."""
    low, high, rate = 0.0, ceiling, ceiling
    for _ in range(1 + _MOST_HALVINGS):
        if high - low <= _PRECISION * high:
            break
        low, high = (rate, high) if passes(rate) else (low, rate)
        rate = float(f"{(low + high) / 2:.3g}")
    return low or None
