"""A random forest: one record at a time against MLServer, and large files through `run`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchmarks.bench import Bench
from benchmarks.findings import Cases, Target, number, table
from benchmarks.rounds import THROUGHPUT, compare
from benchmarks.sections.servers import OURS, compare_rows, lead
from benchmarks.tables.files import time_run
from benchmarks.tables.forest import ROWS, fit
from benchmarks.tables.servers import MLServerOnnx, MLServerSklearn, NdserveRecords

_RUNTIMES = {"mlserver onnxruntime": MLServerOnnx, "mlserver scikit-learn": MLServerSklearn}
# Each is the size of a batch, and the milliseconds to wait for it.
_BATCHING = (1, 0), (16, 5), (32, 1), (32, 5)
_COPIES = 10


def measure(bench: Bench) -> Iterator[tuple[str, Any]]:
    forest = fit(MLServerOnnx.install(), bench.folder)
    rows = {OURS: [NdserveRecords(bench.device)]}
    if "mlserver" in bench.peers:
        rows |= {row: [setup(*x) for x in _BATCHING] for row, setup in _RUNTIMES.items()}
    first = replace(forest, sample=forest.sample[:1], expected=forest.expected[:1])
    yield "record", compare(bench, first, rows)
    yield "run", [time_run(forest, copies, bench.device, bench.folder) for copies in (1, _COPIES)]


def lead_over_mlserver(cases: Cases) -> float:
    """MLServer counts with its quicker runtime."""
    return min(lead("record", THROUGHPUT, OURS, row, cases) for row in _RUNTIMES)


def _memory_growth(cases: Cases) -> float:
    small, large = cases["run"]
    return large["peak_mb"] / small["peak_mb"]


def tables(cases: Cases) -> Iterator[str]:
    yield from compare_rows("record", cases, (OURS, *_RUNTIMES))
    rows = [
        [
            f"{run['rows']:,} rows, {number(run['bytes'] / 1e6)} MB",
            *map(number, (run["seconds"], run["rows"] / run["seconds"], run["peak_mb"])),
        ]
        for run in cases.get("run", ())
    ]
    yield table(["`ndserve run`", "Seconds", "Rows a second", "Peak memory, MB"], rows)


TARGETS = [
    Target("Forest, one record: lead in throughput over MLServer", lead_over_mlserver, at_least=5),
    Target(
        f"Forest: peak memory of `run` on {_COPIES * ROWS:,} rows, relative to {ROWS:,}",
        _memory_growth,
        at_most=1.1,
    ),
]
