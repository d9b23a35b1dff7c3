"""The checkout against the last release, closely enough to show a difference of 5%."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchmarks import sources, wrk
from benchmarks.bench import Bench, say
from benchmarks.findings import Cases, Target, spread, table
from benchmarks.pairs import Series, confidence_interval, interleave, ratios
from benchmarks.processes import Server, serving, serving_together
from benchmarks.rounds import LATENCY, THROUGHPUT
from benchmarks.servers.ours import Ndserve, NdserveJson
from benchmarks.setups import Setup
from benchmarks.usage import resident_mb
from benchmarks.workloads import Workload

CHECKOUT, RELEASE = "checkout", "release"
READY, MEMORY = "ready", "memory"
# Each figure's pairs, from one start of both servers.
Start = dict[str, Series]


@dataclass(frozen=True)
class _Case:
    workload: str
    setup: Callable[..., Setup] = Ndserve
    has_target: bool = True


_CASES = {
    "mlp": _Case("mlp"),
    "lenet": _Case("lenet"),
    "bigtensor": _Case("bigtensor"),
    "mlp, JSON": _Case("mlp", NdserveJson, has_target=False),
    "mlp, `--no-fast-path`": _Case("mlp", partial(Ndserve, fast_path=False), has_target=False),
}
_TITLES = {
    LATENCY: ("Median ms, alone", "Speed"),
    THROUGHPUT: ("Requests a second", "Speed"),
    READY: ("Ready, s", "Ratio"),
    MEMORY: ("Idle memory, MB", "Ratio"),
}
_SETTLE_SECONDS = 0.2
# A short turn sees the machine as its pair does, but each connection needs several answers.
_ALONE_SECONDS, _LOADED_SECONDS, _LARGE_LOADED_SECONDS = 0.05, 0.1, 0.25
# The bootstrap understates the error of fewer starts.
_FEWEST_STARTS = 5


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Any]]]:
    if RELEASE not in bench.peers:
        return
    if reason := sources.why_unavailable(sources.RELEASE):
        say(f"the release is skipped: {reason}")
        return
    folders = {CHECKOUT: sources.CHECKOUT, RELEASE: sources.extract(sources.RELEASE)}
    for side, folder in folders.items():
        _prepare(bench, folder)
        say(f"  the {side} is imported from {folder}")
    for name, case in _CASES.items():
        with bench.attempt(f"the release on {name}"):
            sides = [(side, case.setup(bench.device, source=folders[side])) for side in folders]
            starts = []
            for _ in range(bench.rounds * (2 if case.has_target else 1)):
                starts.append(_compare(bench, bench.workload(case.workload), dict(sides)))
                found = (f"{key} {median(_ratios(key, starts[-1])):.3f}x" for key in _TITLES)
                say(f"  {name}: {', '.join(found)}")
                sides.reverse()
            yield name, {"commit": sources.RELEASE, "starts": starts}


def _prepare(bench: Bench, source: Path) -> None:
    sources.compile_bytecode(source)
    sources.check_import(source)
    # The first start fills the caches of files, and of the dependencies' bytecode.
    with serving(Ndserve(bench.device, source=source), bench.workload("mlp")):
        pass


def _compare(bench: Bench, workload: Workload, setups: Mapping[str, Setup]) -> Start:
    """Start both servers afresh, since a process can be lucky for as long as it lives."""
    with serving_together(list(setups.values()), workload) as started:
        servers = dict(zip(setups, started, strict=True))
        time.sleep(_SETTLE_SECONDS)
        start: Start = {READY: {}, MEMORY: {}}
        for side, server in servers.items():
            server.pause()
            start[READY][side] = [round(server.ready_seconds, 3)]
            start[MEMORY][side] = [round(resident_mb(server.processes()), 3)]
        for figure in LATENCY, THROUGHPUT:
            turns = {
                side: partial(_take_turn, setups[side], workload, server, figure)
                for side, server in servers.items()
            }
            start[figure] = interleave(turns, 6 * bench.seconds)
    return start


def _take_turn(setup: Setup, workload: Workload, server: Server, figure: str) -> float:
    loaded = workload.connections, _LARGE_LOADED_SECONDS if workload.is_large else _LOADED_SECONDS
    connections, seconds = (1, _ALONE_SECONDS) if figure == LATENCY else loaded
    with server.turn():
        run = wrk.run(setup, workload, server.port, connections, seconds)
    return wrk.require_clean(run)[figure]


def _ratios(figure: str, start: Start) -> list[float]:
    """The checkout's to the release's. Latency is inverted, so that it reads as a speed."""
    above, below = (RELEASE, CHECKOUT) if figure == LATENCY else (CHECKOUT, RELEASE)
    return ratios(start[figure][above], start[figure][below])


def _ratio(name: str, figure: str, cases: Cases) -> float:
    return median(chain(*(_ratios(figure, start) for start in cases[name]["starts"])))


def tables(cases: Cases) -> Iterator[str]:
    yield f"The release is commit `{next(iter(cases.values()))['commit']}`."
    for figure, (title, word) in _TITLES.items():
        head = [title, "Release", "Checkout", "Pairs", word, "Quartiles", "95% interval"]
        yield table(head, ([name, *_cells(figure, case["starts"])] for name, case in cases.items()))


def _cells(figure: str, starts: list[Start]) -> list[str]:
    groups = [_ratios(figure, start) for start in starts]
    pairs = list(chain(*groups))
    sides = ([*chain(*(start[figure][side] for start in starts))] for side in (RELEASE, CHECKOUT))
    cells = [*map(spread, sides), str(len(pairs)), f"{median(pairs):.3f}x"]
    if len(starts) < _FEWEST_STARTS:
        return [*cells, "", ""]
    bounds = quantiles(pairs)[::2], confidence_interval(groups)
    return [*cells, *(f"{low:.3f} to {high:.3f}" for low, high in bounds)]


TARGETS = [
    Target(f"{name}: {words}, relative to the last release", partial(_ratio, name, figure), **bound)
    for figure, words, bound in (
        (LATENCY, "speed on one connection", {"at_least": 0.95}),
        (THROUGHPUT, "throughput", {"at_least": 0.95}),
        (READY, "time to start", {"at_most": 1.05}),
        (MEMORY, "idle memory", {"at_most": 1.05}),
    )
    for name, case in _CASES.items()
    if case.has_target
]
