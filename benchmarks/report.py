"""The results as Markdown."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnxruntime as ort

from benchmarks.rounds import Result
from benchmarks.workloads import Workload


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, "
        f"Python {platform.python_version()}, onnxruntime {ort.__version__}"
    )


def tables(workload: Workload, ours: Result, peers: Sequence[Sequence[Result]]) -> Iterator[str]:
    """`peers` holds each peer's finalists, of which each table shows the best."""
    yield f"### {workload.name}\n"
    yield (
        f"| Server | Setting | Requests a second, {workload.connections} connections "
        "| Range | ndserve's lead |"
    )
    yield "|---|---|--:|--:|--:|"
    for result in ours, *(max(peer, key=lambda item: item.per_second) for peer in peers):
        values = [run.per_second for run in result.loaded]
        lead = "" if result is ours else f"{ours.per_second / result.per_second:.1f}x"
        yield _row(result, result.per_second, values, ",.0f", lead)

    yield "\n| Server | Setting | Median ms, 1 connection | Range | ndserve's lead |"
    yield "|---|---|--:|--:|--:|"
    for result in ours, *(min(peer, key=lambda item: item.median_ms) for peer in peers):
        values = [run.median_ms for run in result.alone]
        lead = "" if result is ours else f"{result.median_ms / ours.median_ms:.1f}x"
        yield _row(result, result.median_ms, values, ".3f", lead)

    yield "\n| Server | Answers checked | Wrong | Not 2xx | Socket errors |"
    yield "|---|--:|--:|--:|--:|"
    for results in [ours], *peers:
        runs = [run for result in results for run in result.runs]
        counts = [(run.answers, run.wrong, run.non_2xx, run.socket_errors) for run in runs]
        totals = [f"{sum(column):,}" for column in zip(*counts, strict=True)]
        yield _line(results[0].setup.server, *totals)


def _row(result: Result, middle: float, values: Sequence[float], form: str, lead: str) -> str:
    spread = f"{min(values):{form}} to {max(values):{form}}"
    return _line(result.setup.server, result.setup.setting, f"{middle:{form}}", spread, lead)


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
