"""A whole load test: a warm-up, a sweep or a search, and the verdict."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ndserve.cli.load.results import Report, Step
from ndserve.cli.load.steps import Load, Watch, run_step
from ndserve.cli.load.target import Target
from ndserve.cli.load.wording import figure, level

# The search ends when the rate is known to within this share.
_PRECISION = 0.05
_MOST_HALVINGS = 9


@dataclass(frozen=True)
class Thresholds:
    p99_ms: float | None = None
    failed_percent: float | None = None
    throughput: float | None = None

    def missed_by(self, step: Step) -> Iterator[str]:
        if step.latency_ms is None:
            yield "no request succeeded"
            return
        if self.p99_ms is not None and step.latency_ms.p99 > self.p99_ms:
            yield f"p99 is {figure(step.latency_ms.p99)} ms, over {self.p99_ms:g} ms"
        # A refusal is quick and has no latency, so it must not be a way to meet a threshold.
        allowed = self.failed_percent or (100 if self == Thresholds() else 0)
        percent = 100 * step.failed / (step.failed + step.succeeded)
        if percent > allowed:
            yield f"{step.failed:,} requests failed, which is {percent:.3g}%, over {allowed:g}%"


class Observer:
    """Is told of a test as it goes. This one does nothing."""

    def watching(self, load: Load, *, warming: bool) -> AbstractContextManager[Watch]:
        return nullcontext(lambda elapsed, tally: None)

    def show(self, step: Step) -> None:
        pass


class _Stopped(Exception):
    pass


class Trial:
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
        """Each step has to meet the thresholds, and the best one that on throughput."""
        report = self._report
        with suppress(_Stopped):
            for load in loads:
                step = self._run(load)
                report.missed += self._misses(step)
            self._check_throughput(max(step.throughput for step in report.steps))
        return report

    def find_rate(self, load: Load) -> Report:
        """A closed loop comes first, since no rate above its throughput can be kept up."""
        report = self._report

        def passes(rate: float) -> bool:
            if self._is_hopeless(report.steps[-1]):
                return False
            return not self._misses(self._run(replace(load, rate=rate)))

        with suppress(_Stopped):
            report.highest_rate = highest_passing(passes, self._run(load).throughput)
            if report.highest_rate:
                self._check_throughput(report.highest_rate)
            else:
                why = "; ".join(self._misses(report.steps[-1]))
                report.missed.append(f"no rate meets the thresholds; {why}")
        return report

    def _is_hopeless(self, step: Step) -> bool:
        """Whether even requests that had the server to themselves were all too slow."""
        budget, latency = self._thresholds.p99_ms, step.latency_ms
        if not (budget and latency and step.rate):
            return False
        return latency.min > budget and latency.p50 / 1000 < 1 / step.rate

    def _misses(self, step: Step) -> list[str]:
        where = level(step.concurrency, step.rate)
        return [f"{where}, {miss}" for miss in self._thresholds.missed_by(step)]

    def _check_throughput(self, best: float) -> None:
        if (least := self._thresholds.throughput) and best < least:
            self._report.missed.append(f"{figure(best)} requests a second, under {least:g}")

    def _run(self, load: Load) -> Step:
        report = self._report
        if self._warm_up and not report.steps:
            self._step(replace(load, seconds=self._warm_up), warming=True)
        if not report.stopped:
            report.steps.append(self._step(load, warming=False))
            self._observer.show(report.steps[-1])
        if report.stopped:
            raise _Stopped
        return report.steps[-1]

    def _step(self, load: Load, *, warming: bool) -> Step:
        with self._observer.watching(load, warming=warming) as watch:
            step, self._report.stopped = run_step(self._target, load, watch)
        return step


def highest_passing(passes: Callable[[float], bool], ceiling: float) -> float | None:
    """By bisection. The result is a rate that was tried."""
    low, high, rate = 0.0, ceiling, ceiling
    for _ in range(1 + _MOST_HALVINGS):
        if high - low <= _PRECISION * high:
            break
        low, high = (rate, high) if passes(rate) else (low, rate)
        rate = float(f"{(low + high) / 2:.3g}")
    return low or None
