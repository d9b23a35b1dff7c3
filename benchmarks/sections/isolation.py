"""Health checks and a small model, while tinyyolo is saturated in the same server."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks import wrk
from benchmarks.bench import Bench
from benchmarks.calls import Caller
from benchmarks.direct import require
from benchmarks.findings import Cases, Target, number, table
from benchmarks.processes import serving
from benchmarks.servers.ours import Ndserve

_PER_SECOND = 50
_TITLES = {"health": "`/v2/health/ready`", "mlp": "mlp"}


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Any]]]:
    large, small = bench.workload("tinyyolo"), bench.workload("mlp")
    setup = Ndserve(bench.device, other_models=(small.file,))
    post, seconds = setup.request(small), 2 * bench.rounds * bench.seconds
    with serving(setup, large) as server, ThreadPoolExecutor() as pool:
        # The load starts a second before the probes, and ends a second after them.
        load = pool.submit(wrk.run, setup, large, server.port, large.connections, seconds + 2)
        time.sleep(1)
        with Caller(server.port) as first, Caller(server.port) as second:
            health = pool.submit(paced, lambda: first.get(setup.ready_path), seconds)
            # Half a period apart, so that neither probe always waits for the other.
            time.sleep(0.5 / _PER_SECOND)
            delays, answers = paced(lambda: second.post(post), seconds)
            figures = {"health": health.result()[0], "mlp": delays}
        require(wrk.is_clean(load.result()) and all(setup.is_right(small, a) for a in answers))
    for probe, delays in figures.items():
        median, p99, most = np.percentile(delays, [50, 99, 100]).round(3).tolist()
        summary = {"requests": len(delays), "median": median, "p99": p99, "most": most}
        yield probe, summary | {"load": load.result()}


def paced(call: Callable[[], bytes], seconds: float) -> tuple[list[float], set[bytes]]:
    """Milliseconds from when each call was due, so that a stall counts against all it delays."""
    delays, answers, started = [], set(), time.perf_counter()
    for index in range(int(seconds * _PER_SECOND)):
        due = started + index / _PER_SECOND
        time.sleep(max(0, due - time.perf_counter()))
        answers.add(call())
        delays.append((time.perf_counter() - due) * 1e3)
    return delays, answers


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [
            *(_TITLES[probe], f"{item['requests']:,}"),
            *map(number, (item["median"], item["p99"], item["most"], item["load"]["per_second"])),
        ]
        for probe, item in cases.items()
    ]
    yield table(["Probe", "Requests", "Median ms", "p99", "Longest", "tinyyolo a second"], rows)


TARGETS = [
    Target(
        f"Beside a saturated tinyyolo: p99 of {words}",
        lambda cases, probe=probe: cases[probe]["p99"],
        at_most=25,
        unit=" ms",
    )
    for probe, words in (("health", "health checks"), ("mlp", "mlp"))
]
