"""Time to ready, memory and idle CPU, beside mosec."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks.bench import Bench, say
from benchmarks.direct import request_ms
from benchmarks.findings import Cases, Target, spread, table
from benchmarks.pairs import Series
from benchmarks.processes import serving
from benchmarks.servers.mosec import Mosec
from benchmarks.servers.ours import Ndserve
from benchmarks.setups import Setup
from benchmarks.usage import resident_mb, thread_seconds
from benchmarks.workloads import Workload

_WORKLOADS = ("lenet", "tinyyolo")
_FIGURES = {"ready": "Ready, s", "memory": "Memory, MB", "idle": "Idle, % of a core"}
_BUSY_SECONDS, _SETTLE_SECONDS, _IDLE_SECONDS = 0.2, 0.2, 1


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Series]]]:
    setups: dict[str, Setup] = {"ndserve": Ndserve(bench.device)}
    setups |= {"mosec": Mosec()} if "mosec" in bench.peers else {}
    for name in _WORKLOADS:
        with bench.attempt(f"footprint on {name}"):
            lives: dict[str, Series] = {row: {figure: [] for figure in _FIGURES} for row in setups}
            for setup in setups.values():
                # The first start fills the caches of files and bytecode.
                with serving(setup, bench.workload(name)):
                    pass
            for _ in range(bench.rounds):
                for row, setup in setups.items():
                    life = _life(setup, bench.workload(name))
                    say(f"  {name}, {row}: {life}")
                    for figure, value in life.items():
                        lives[row][figure].append(value)
            yield name, lives


def _life(setup: Setup, workload: Workload) -> dict[str, float]:
    with serving(setup, workload) as server:
        request_ms(setup, workload, server.port, _BUSY_SECONDS)
        processes = server.processes()
        memory = resident_mb(processes)
        time.sleep(_SETTLE_SECONDS)
        before = thread_seconds(processes)
        time.sleep(_IDLE_SECONDS)
        used = sum(now - before.get(key, 0) for key, now in thread_seconds(processes).items())
    figures = {"ready": server.ready_seconds, "memory": memory, "idle": 100 * used / _IDLE_SECONDS}
    return {figure: round(value, 3) for figure, value in figures.items()}


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [workload, row, *(spread(series[figure]) for figure in _FIGURES)]
        for workload, lives in cases.items()
        for row, series in lives.items()
    ]
    yield table(["Model", "Server", *_FIGURES.values()], rows, words=2)


def _to_mosec(workload: str, figure: str, cases: Cases) -> float:
    return median(cases[workload]["ndserve"][figure]) / median(cases[workload]["mosec"][figure])


TARGETS = [
    *(
        Target(
            f"{name}: {words}, relative to mosec", partial(_to_mosec, name, figure), at_most=bound
        )
        for figure, words, bound in (("ready", "time to start", 1.5), ("memory", "memory", 1))
        for name in _WORKLOADS
    ),
    Target(
        "Share of a core when idle",
        lambda cases: max(median(cases[name]["ndserve"]["idle"]) for name in _WORKLOADS),
        at_most=0.5,
        unit="%",
    ),
]
