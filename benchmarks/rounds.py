"""The search for a peer's best settings, and the interleaved rounds."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

from benchmarks import wrk
from benchmarks.processes import serving
from benchmarks.setups import Setup
from benchmarks.workloads import Workload

# A short sweep is noisy, so the runners-up go on to the rounds too.
_LATENCY_FINALISTS, _THROUGHPUT_FINALISTS = 2, 3


@dataclass
class Result:
    setup: Setup
    alone: list[wrk.Run] = field(default_factory=list)
    loaded: list[wrk.Run] = field(default_factory=list)

    @property
    def median_ms(self) -> float:
        return median(run.median_ms for run in self.alone)

    @property
    def per_second(self) -> float:
        return median(run.per_second for run in self.loaded)

    @property
    def runs(self) -> list[wrk.Run]:
        return self.alone + self.loaded

    @property
    def is_clean(self) -> bool:
        return all(run.is_clean for run in self.runs)


def finalists(setups: Sequence[Setup], workload: Workload, seconds: int) -> list[Setup]:
    """The settings that did best on latency or on throughput, with no failure."""
    tried = [measure([setup], workload, 1, seconds)[0] for setup in setups]
    clean = [result for result in tried if result.is_clean]
    if not clean:
        raise SystemExit(f"{setups[0].server} failed at every setting")
    quickest = sorted(clean, key=lambda result: result.median_ms)[:_LATENCY_FINALISTS]
    busiest = sorted(clean, key=lambda result: -result.per_second)[:_THROUGHPUT_FINALISTS]
    return list(dict.fromkeys(result.setup for result in busiest + quickest))


def measure(setups: Sequence[Setup], workload: Workload, rounds: int, seconds: int) -> list[Result]:
    """Each round visits every server, so that a slow spell of the machine falls on all of them."""
    results = [Result(setup) for setup in setups]
    with ExitStack() as stack:
        turns = [(item, stack.enter_context(serving(item.setup, workload))) for item in results]
        for result, port in turns:
            # Warm up.
            wrk.run(result.setup, workload, port, workload.connections, 1)
        for _ in range(rounds):
            for result, port in turns:
                _take_turn(result, workload, port, seconds)
            turns.append(turns.pop(0))
    return results


def _take_turn(result: Result, workload: Workload, port: int, seconds: int) -> None:
    setup = result.setup
    alone = wrk.run(setup, workload, port, 1, seconds)
    loaded = wrk.run(setup, workload, port, workload.connections, seconds)
    result.alone.append(alone)
    result.loaded.append(loaded)
    figures = f"{alone.median_ms:7.3f} ms {loaded.per_second:7,.0f}/s"
    warning = "" if alone.is_clean and loaded.is_clean else " FAILED"
    print(f"{figures}  {setup.server} ({setup.setting}){warning}", file=sys.stderr)
