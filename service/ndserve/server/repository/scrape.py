"""What `/metrics` shows: the workers' counts, and gauges that are read from their reports."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ndserve.server.repository.reports import Report, merge_reports
from ndserve.server.scheduling.metrics import Metrics

_SUMS = (
    ("queue_requests", "requests", "Requests held."),
    ("queue_bytes", "bytes", "Bytes held for requests."),
    ("model_resident_bytes", "resident_bytes", "Estimated memory of the loaded versions."),
)


class Scrape(Collector):
    """The counts of every worker that has lived, and the state of those that do."""

    def __init__(
        self, metrics: Metrics, shared: Path | None, reports: Sequence[Report], restarts: int
    ) -> None:
        metrics.flush()
        self._counts: Collector = metrics.registry
        if shared:
            self._counts = MultiProcessCollector(None, str(shared))  # type: ignore[no-untyped-call]
        self._reports = reports
        self._restarts = restarts

    def collect(self) -> Iterator[Metric]:
        yield from self._counts.collect()
        reports = self._reports
        models = [model for model in merge_reports(reports) if not model.unloaded]
        everywhere = [model for report in reports for model in report.models]
        gauges: dict[tuple[str, str], dict[str, int]] = {
            ("model_ready", "1 if the model answers."): {
                model.name: model.default.serves for model in models
            },
            ("model_stale", "1 if its newest files failed to load, and older ones serve."): {
                model.name: model.is_stale for model in models
            },
        }
        for name, field, summary in _SUMS:
            totals = gauges[name, summary] = {model.name: 0 for model in models}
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
