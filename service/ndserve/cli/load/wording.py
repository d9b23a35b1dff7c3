"""The words and the table that the terminal and the HTML report share."""

from collections.abc import Iterator

from ndserve.cli.load.results import Report, Step

COLUMNS = ("connections", "rate", "answers/s", "p50 ms", "p90 ms", "p99 ms", "max ms", "failed")


def figure(value: float) -> str:
    """Three digits, or all the whole ones."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def level(concurrency: int, rate: float | None) -> str:
    return f"at {figure(rate)} a second" if rate else f"at concurrency {concurrency}"


def cells(step: Step) -> list[str]:
    took = step.latency_ms
    latencies = map(figure, (took.p50, took.p90, took.p99, took.max)) if took else "----"
    kinds = ", ".join(f"{kind}: {count:,}" for kind, count in step.failures.items())
    failed = f"{step.failed:,}" + (f" ({kinds})" if kinds else "")
    rate = figure(step.rate) if step.rate else "-"
    return [f"{step.concurrency:,}", rate, figure(step.throughput), *latencies, failed]


def finding(report: Report) -> str | None:
    if not report.highest_rate:
        return None
    budget, rate = report.max_p99_ms, figure(report.highest_rate)
    return f"The highest rate with a p99 within {budget:g} ms is {rate} requests a second."


def remarks(report: Report) -> Iterator[tuple[str, str]]:
    """Each with its kind. Steps share one warning, since its cause is the same."""
    if warned := [step for step in report.steps if step.warning]:
        *others, last = (level(step.concurrency, step.rate) for step in warned)
        also = f". Likewise {'; '.join(others)}" if others else ""
        yield "warning", f"{last}, {warned[-1].warning}{also}"
    yield from (("missed", text) for text in report.missed)
    if report.stopped:
        yield "stopped", report.stopped
