"""Prometheus metrics. No label takes its value from a caller."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ndserve.server.repository.reports import Report, merged

_SECONDS = (
    *(digit * 10**power / 100_000 for power in range(1, 7) for digit in (1, 2.5, 5)),
    120,
)
_LOAD_SECONDS = (0.1, 0.5, 1, 5, 10, 30, 60, 300)
_REASONS = """abandoned bad_request deadline internal not_found overload slow_client too_large
    unauthorized unavailable""".split()
_ROWS = (1, 2, 4, 8, 16, 32, 64, 256, 1024)


class BulkHistogram(Histogram):
    def observe_all(self, amounts: list[float]) -> None:
        """As `observe` for each, which takes a lock twice a value and has no such form."""
        self._sum.inc(sum(amounts))
        if len(amounts) == 1:
            self._buckets[bisect_left(self._upper_bounds, amounts[0])].inc(1)
            return
        amounts, counted = sorted(amounts), 0
        while counted < len(amounts):
            bucket = bisect_left(self._upper_bounds, amounts[counted])
            within = bisect_right(amounts, self._upper_bounds[bucket])
            self._buckets[bucket].inc(within - counted)
            counted = within


class Metrics:
    """What one worker counts. With several, prometheus_client keeps the counts in shared files."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._requests = self._counter("requests", "Requests ended.", "route", "model", "code")
        self._errors = self._counter("errors", "Requests refused or failed.", "model", "reason")
        self._loads = self._counter("loads", "Loads of a model's version.", "model", "outcome")
        self.fast_path_requests = self._counter(
            "fast_path_requests", "Requests that the fast path answered.", "model"
        )
        self._latency = self._histogram(
            "request_seconds", "From a request's headers to its answer.", _SECONDS, "route"
        )
        self._loading = self._histogram("load_seconds", "Time of a load.", _LOAD_SECONDS)
        self.queue_seconds = self._histogram("queue_seconds", "Wait for a run.", _SECONDS)
        self.run_seconds = self._histogram("run_seconds", "Time of a batch's run.", _SECONDS)
        self.batch_rows = self._histogram("batch_rows", "Rows in a batch.", _ROWS)
        # `labels` takes longer than the counting does.
        self._series: dict[tuple[str, str, int], tuple[Counter, BulkHistogram]] = {}
        self._start_errors("")

    def count_requests(self, route: str, model: str, status: int, seconds: list[float]) -> None:
        key = route, model, status
        if key not in self._series:
            self._series[key] = self._requests.labels(*key), self._latency.labels(route, model)
        requests, latency = self._series[key]
        requests.inc(len(seconds))
        latency.observe_all(seconds)

    def count_error(self, model: str, reason: str) -> None:
        self._errors.labels(model, reason).inc()

    def count_load(self, model: str, ok: bool, seconds: float) -> None:
        # Each series starts at zero, since `increase` cannot see one that starts at one.
        self._start_errors(model)
        self.fast_path_requests.labels(model)
        self._loads.labels(model, "ok").inc(ok)
        self._loads.labels(model, "failed").inc(not ok)
        self._loading.labels(model).observe(seconds)

    def _start_errors(self, model: str) -> None:
        for reason in _REASONS:
            self._errors.labels(model, reason)

    def _counter(self, name: str, summary: str, *labels: str) -> Counter:
        return Counter(f"ndserve_{name}", summary, labels, registry=self.registry)

    def _histogram(
        self, name: str, summary: str, buckets: Sequence[float], *labels: str
    ) -> BulkHistogram:
        return BulkHistogram(
            f"ndserve_{name}", summary, (*labels, "model"), registry=self.registry, buckets=buckets
        )


class Scrape(Collector):
    """The counts of every worker that has lived, and the state of those that do."""

    def __init__(
        self, metrics: Metrics, shared: Path | None, reports: Sequence[Report], restarts: int
    ) -> None:
        self._counts: Collector = metrics.registry
        if shared:
            self._counts = MultiProcessCollector(None, str(shared))  # type: ignore[no-untyped-call]
        self._reports = reports
        self._restarts = restarts

    def collect(self) -> Iterator[Metric]:
        yield from self._counts.collect()
        reports = self._reports
        models = [model for model in merged(reports) if not model.unloaded]
        everywhere = [model for report in reports for model in report.models]
        gauges: dict[tuple[str, str], dict[str, int]] = {
            ("model_ready", "1 if the model answers."): {
                model.name: model.default.state == "ready" for model in models
            },
            ("model_stale", "1 if its newest files failed to load, and older ones serve."): {
                model.name: model.is_stale for model in models
            },
        }
        for field, summary in ("requests", "Requests held."), ("bytes", "Bytes held for requests."):
            totals = gauges[f"queue_{field}", summary] = {model.name: 0 for model in models}
            for model in everywhere:
                if model.name in totals:
                    totals[model.name] += getattr(model, field)
        for (name, summary), values in gauges.items():
            family = GaugeMetricFamily(f"ndserve_{name}", summary, labels=["model"])
            for label, value in values.items():
                family.add_metric([label], value)
            yield family
        memory = sum(report.memory for report in reports)
        accepting = sum(report.accepting for report in reports)
        yield GaugeMetricFamily("ndserve_memory_bytes", "Resident memory.", memory)
        yield GaugeMetricFamily("ndserve_workers", "Workers that take requests.", accepting)
        yield CounterMetricFamily("ndserve_worker_restarts", "Workers replaced.", self._restarts)


def resident_bytes() -> int:
    """0 on a system without /proc."""
    families = ProcessCollector(registry=None).collect()
    found = (f.samples[0].value for f in families if f.name == "process_resident_memory_bytes")
    return int(next(found, 0))
