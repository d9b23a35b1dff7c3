"""Health checks and a small model, while tinyyolo is saturated in the same server."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks import wrk
from benchmarks.bench import Bench
from benchmarks.calls import Caller, paced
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
        end = time.monotonic() + seconds
        probe = partial(paced, per_second=_PER_SECOND, is_over=lambda: time.monotonic() > end)
        with Caller(server.port) as first, Caller(server.port) as second:
            health = pool.submit(probe, lambda: first.get(setup.ready_path))
            # Half a period apart, so that neither probe always waits for the other.
            time.sleep(0.5 / _PER_SECOND)
            delays, answers = probe(lambda: second.post(post))
            figures = {"health": health.result()[0], "mlp": delays}
        wrk.require_clean(load.result())
        require(all(setup.is_right(small, answer) for answer in answers))
    for name, delays in figures.items():
        median, p99, most = np.percentile(delays, [50, 99, 100]).round(3).tolist()
        summary = {"requests": len(delays), "median": median, "p99": p99, "most": most}
        yield name, summary | {"load": load.result()}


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
