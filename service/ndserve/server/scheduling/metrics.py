"""Prometheus metrics and V2's statistics. No label takes its value from a caller."""

import asyncio
import os
import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence

from msgspec import Struct
from prometheus_client import CollectorRegistry, Counter, Histogram

_SECONDS = (
    *(digit * 10**power / 100_000 for power in range(1, 7) for digit in (1, 2.5, 5)),
    120,
)
_LOAD_SECONDS = (0.1, 0.5, 1, 5, 10, 30, 60, 300)
_REASONS = """abandoned bad_request deadline internal not_found overload slow_client too_large
    unauthorized unavailable""".split()
_ROWS = (1, 2, 4, 8, 16, 32, 64, 256, 1024)
_MOST_PENDING = 256
_MOST_BATCH_SIZES = 256


class Series:
    """One series of a histogram, with any counters of the same events.

    prometheus_client takes two locks for each value, so values are gathered and added together.
    """

    def __init__(self, histogram: Histogram, *counters: Counter) -> None:
        self._histogram, self._counters = histogram, counters
        self._pending: list[float] = []
        self._lock = threading.Lock()
        # Another worker may read this one's counts at any moment, and cannot ask for a flush.
        self._is_shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ

    def observe(self, amounts: list[float]) -> None:
        if self._is_shared and not self._pending:
            asyncio.get_running_loop().call_soon(self.flush)
        self._pending.extend(amounts)
        if len(self._pending) >= _MOST_PENDING:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            amounts, histogram, counted = sorted(self._pending), self._histogram, 0
            del self._pending[: len(amounts)]
        for counter in self._counters:
            counter.inc(len(amounts))
        histogram._sum.inc(sum(amounts))
        while counted < len(amounts):
            bucket = bisect_left(histogram._upper_bounds, amounts[counted])
            within = bisect_right(amounts, histogram._upper_bounds[bucket])
            histogram._buckets[bucket].inc(within - counted)
            counted = within


class Metrics:
    """What one worker counts. With several, prometheus_client keeps the counts in shared files."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._requests = self._add_counter("requests", "Requests ended.", "route", "model", "code")
        self._fast = self._add_counter(
            "fast_path_requests", "Requests that the fast path answered.", "model"
        )
        self._errors = self._add_counter("errors", "Requests refused or failed.", "model", "reason")
        self._loads = self._add_counter("loads", "Loads of a model's version.", "model", "outcome")
        self._evictions = self._add_counter("evictions", "Versions evicted for room.", "model")
        self._latency = self._add_histogram(
            "request_seconds", "From a request's headers to its answer.", _SECONDS, "route"
        )
        self._loading = self._add_histogram("load_seconds", "Time of a load.", _LOAD_SECONDS)
        self._batch_histograms = (
            self._add_histogram("queue_seconds", "Wait for a run.", _SECONDS),
            self._add_histogram("run_seconds", "Time of a batch's run.", _SECONDS),
            self._add_histogram("batch_rows", "Rows in a batch.", _ROWS),
        )
        self._series: dict[Hashable, Series] = {}
        self._start_errors("")

    def get_batch_series(self, model: str) -> list[Series]:
        """Give a model's queue_seconds, run_seconds and batch_rows."""
        return [
            self._series.setdefault((histogram, model), Series(histogram.labels(model)))
            for histogram in self._batch_histograms
        ]

    def count_requests(
        self, route: str, model: str, status: int, seconds: list[float], is_fast: bool
    ) -> None:
        if (series := self._series.get(key := (route, model, status, is_fast))) is None:
            counters = [self._requests.labels(route, model, status)]
            counters += [self._fast.labels(model)] if is_fast else []
            series = self._series[key] = Series(self._latency.labels(route, model), *counters)
        series.observe(seconds)

    def flush(self) -> None:
        for series in list(self._series.values()):
            series.flush()

    def count_error(self, model: str, reason: str) -> None:
        self._errors.labels(model, reason).inc()

    def count_load(self, model: str, ok: bool, seconds: float) -> None:
        # Each series starts at zero, since `increase` cannot see one that starts at one.
        self._start_errors(model)
        self._fast.labels(model)
        self._evictions.labels(model)
        self._loads.labels(model, "ok").inc(ok)
        self._loads.labels(model, "failed").inc(not ok)
        self._loading.labels(model).observe(seconds)

    def count_eviction(self, model: str) -> None:
        self._evictions.labels(model).inc()

    def _start_errors(self, model: str) -> None:
        for reason in _REASONS:
            self._errors.labels(model, reason)

    def _add_counter(self, name: str, summary: str, *labels: str) -> Counter:
        return Counter(f"ndserve_{name}", summary, labels, registry=self.registry)

    def _add_histogram(
        self, name: str, summary: str, buckets: Sequence[float], *labels: str
    ) -> Histogram:
        return Histogram(
            f"ndserve_{name}", summary, (*labels, "model"), registry=self.registry, buckets=buckets
        )


class Statistics(Struct):
    """One version's totals, in seconds. The stages' times are of the requests that succeeded."""

    last: float = 0.0
    successes: int = 0
    rows: int = 0
    success: float = 0.0
    decode: float = 0.0
    queue: float = 0.0
    run: float = 0.0
    encode: float = 0.0
    failures: int = 0
    failure: float = 0.0
    runs: int = 0
    # The number of runs and their time, by rows.
    batches: dict[int, tuple[int, float]] = {}

    def count_success(self, rows: int, moments: Sequence[float], times: int) -> None:
        received, submitted, started, ended, answered = moments
        self.last = time.time()
        self.successes += times
        self.rows += rows
        self.success += (answered - received) * times
        self.decode += (submitted - received) * times
        self.queue += (started - submitted) * times
        self.run += (ended - started) * times
        self.encode += (answered - ended) * times

    def count_failure(self, seconds: float) -> None:
        self.last = time.time()
        self.failures += 1
        self.failure += seconds

    def count_run(self, rows: int, seconds: float) -> None:
        self.runs += 1
        if rows in self.batches or len(self.batches) < _MOST_BATCH_SIZES:
            count, total = self.batches.get(rows, (0, 0.0))
            self.batches[rows] = count + 1, total + seconds
