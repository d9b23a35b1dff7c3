"""What a load test finds, and the text for it that the terminal and the HTML report share.

The structs are also the JSON report, so the names of their fields are public.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

COLUMNS = ("connections", "rate", "answers/s", "p50 ms", "p90 ms", "p99 ms", "max ms", "failed")


class Latency(Struct):
    """The latencies of the requests that succeeded, in milliseconds."""

    mean: float
    min: float
    p50: float
    p75: float
    p90: float
    p95: float
    p99: float
    p999: float
    max: float


class TimeSlice(Struct):
    """A slice of a step, which ends at `second`."""

    second: float
    throughput: float
    failed: int
    latency_ms: Latency | None


class Step(Struct):
    """One level of load. Without a rate, each connection sends as soon as it is answered."""

    concurrency: int
    rate: float | None
    seconds: float
    succeeded: int
    failed: int
    # Failures are counted by HTTP status, or as "timeout", "connection" or "unsent".
    failures: dict[str, int]
    throughput: float
    latency_ms: Latency | None
    # A warning says why the generator, and not the server, may have set these figures.
    warning: str | None
    timeline: list[TimeSlice]

    def format_cells(self) -> list[str]:
        ms = self.latency_ms
        latencies = map(format_number, (ms.p50, ms.p90, ms.p99, ms.max)) if ms else "----"
        kinds = ", ".join(f"{kind}: {count:,}" for kind, count in self.failures.items())
        failed = f"{self.failed:,}" + (f" ({kinds})" if kinds else "")
        rate = format_number(self.rate) if self.rate else "-"
        return [f"{self.concurrency:,}", rate, format_number(self.throughput), *latencies, failed]


class Report(Struct, kw_only=True):
    url: str
    model: str
    version: str
    request: str
    started: str
    steps: list[Step] = []
    highest_rate: float | None = None
    max_p99_ms: float | None = None
    missed: list[str] = []
    # This is the reason, if the test ended early.
    stopped: str | None = None

    def describe_highest_rate(self) -> str | None:
        if not self.highest_rate:
            return None
        budget, rate = self.max_p99_ms, format_number(self.highest_rate)
        return f"The highest rate with a p99 within {budget:g} ms is {rate} requests a second."

    def list_remarks(self) -> Iterator[tuple[str, str]]:
        """Yield kinds and texts. Steps share a warning if theirs differ only in figures."""
        by_cause: dict[str, list[Step]] = {}
        for step in self.steps:
            if step.warning:
                by_cause.setdefault(re.sub(r"\d+", "", step.warning), []).append(step)
        for warned in by_cause.values():
            *others, last = (describe_load(step.concurrency, step.rate) for step in warned)
            also = f". Likewise {'; '.join(others)}" if others else ""
            yield "warning", f"{last}, {warned[-1].warning}{also}"
        yield from (("missed", text) for text in self.missed)
        if self.stopped:
            yield "stopped", self.stopped


def format_number(value: float) -> str:
    """Keep three digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def describe_load(concurrency: int, rate: float | None) -> str:
    return f"at {format_number(rate)} a second" if rate else f"at concurrency {concurrency}"
