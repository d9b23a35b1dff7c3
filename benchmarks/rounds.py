"""The search for each peer's best settings, and the interleaved rounds."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from benchmarks import wrk
from benchmarks.bench import Bench, say
from benchmarks.findings import number
from benchmarks.processes import Server, serving
from benchmarks.servers import CLOSEST
from benchmarks.setups import Setup
from benchmarks.workloads import Workload

LATENCY, THROUGHPUT = "median_ms", "per_second"
_SWEEP_SECONDS = 1


@dataclass
class _Cell:
    """One figure of one server at one setting."""

    row: str
    figure: str
    setup: Setup
    server: Server
    runs: list[wrk.Run] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.setup} {'alone' if self.figure == LATENCY else 'under load'}"

    def run(self, workload: Workload, seconds: int) -> None:
        connections = 1 if self.figure == LATENCY else self.setup.connections(workload)
        with self.server.turn():
            run = wrk.run(self.setup, workload, self.server.port, connections, seconds)
            # A cold server can take a whole run over its first large bodies.
            if not any(run[key] for key in ("answers", "non_2xx", "socket_errors")):
                run = wrk.run(self.setup, workload, self.server.port, connections, 4 * seconds)
        self.server.check_ports()
        self.runs.append(run)
        unit = " ms" if self.figure == LATENCY else "/s"
        say(f"  {number(run[self.figure]) + unit:>10}  {self.setup}")
        wrk.require_clean(run)


def compare(
    bench: Bench, workload: Workload, rows: Mapping[str, Sequence[Setup]]
) -> list[dict[str, Any]]:
    """The runs of each row's finalists. A setting that fails is reported, and goes no further."""
    with ExitStack() as stack:
        say(f"{workload.name}: starting and warming up")
        cells = [
            cell
            for row, setups in rows.items()
            for setup in setups
            for cell in _start(bench, stack, workload, row, setup)
        ]
        say(f"{workload.name}: sweep")
        finalists = _finalists(bench, workload, cells)
        for cell in finalists:
            cell.runs.clear()
        running = list(finalists)
        for index in range(bench.rounds):
            say(f"{workload.name}: round {index + 1} of {bench.rounds}")
            running = _visit(bench, workload, running, bench.seconds)[::-1]
    return [
        {"row": cell.row, "figure": cell.figure, "failed": cell not in running, "runs": cell.runs}
        | {"server": cell.setup.server, "setting": cell.setup.setting}
        for cell in finalists
    ]


def _start(
    bench: Bench, stack: ExitStack, workload: Workload, row: str, setup: Setup
) -> list[_Cell]:
    with bench.attempt(f"{setup} on {workload.name}"):
        server = stack.enter_context(serving(setup, workload))
        loaded = _Cell(row, THROUGHPUT, setup, server)
        loaded.run(workload, _SWEEP_SECONDS)
        return [loaded] if setup.batch > 1 else [loaded, _Cell(row, LATENCY, setup, server)]
    return []


def _finalists(bench: Bench, workload: Workload, cells: list[_Cell]) -> list[_Cell]:
    """All the latencies come first, so that those which are compared are close in time."""
    chosen = []
    for figure in LATENCY, THROUGHPUT:
        for row in dict.fromkeys(cell.row for cell in cells):
            rivals = [cell for cell in cells if (cell.row, cell.figure) == (row, figure)]
            # A short sweep is noisy, so a close peer's runner-up goes on too.
            places = 2 if row in CLOSEST and not workload.is_large else 1
            if len(rivals) > places:
                rivals = _visit(bench, workload, rivals, _SWEEP_SECONDS)
                # Noise only slows a run, so the better of two is the surer guide.
                sign = 1 if figure == LATENCY else -1
                rivals.sort(key=lambda cell: min(sign * run[figure] for run in cell.runs))
            chosen += rivals[:places]
    return chosen


def _visit(bench: Bench, workload: Workload, cells: list[_Cell], seconds: int) -> list[_Cell]:
    """Run each cell once, and give those that did not fail."""
    sound = []
    for cell in cells:
        with bench.attempt(f"{cell} on {workload.name}"):
            cell.run(workload, seconds)
            sound.append(cell)
    return sound
