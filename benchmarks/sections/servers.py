"""Latency and throughput beside the other servers."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

from benchmarks.bench import Bench
from benchmarks.findings import Cases, Target, show, spread, table, times
from benchmarks.rounds import LATENCY, THROUGHPUT, compare
from benchmarks.servers import CLOSEST, PEERS, settings
from benchmarks.servers.ours import Ndserve, NdserveV2
from benchmarks.workloads import RECIPES

WORKLOADS = list(RECIPES)
Cell = dict[str, Any]
OURS, ASGI, V2 = "ndserve", "ndserve, no fast path", "ndserve, V2 binary"
_ROWS = (OURS, ASGI, V2, *PEERS)
_CHECKS = ("answers", "wrong", "non_2xx", "socket_errors")


def measure(bench: Bench) -> Iterator[tuple[str, list[Cell]]]:
    for name in bench.select(WORKLOADS):
        with bench.attempt(name):
            workload = bench.workload(name)
            peers = {peer: settings(peer, workload) for peer in PEERS if peer in bench.peers}
            rows = {V2: [NdserveV2(bench.device)], OURS: [Ndserve(bench.device)]}
            # These take their turns next to ours, where the machine has drifted least.
            rows |= {peer: peers.pop(peer) for peer in CLOSEST if peer in peers}
            # On tinyyolo the other peers would all wait for the same `session.run`.
            if name != "tinyyolo":
                rows |= {ASGI: [Ndserve(bench.device, fast_path=False)], **peers}
            yield name, compare(bench, workload, rows)


def values(cell: Cell) -> list[float]:
    return [run[cell["figure"]] for run in cell["runs"]]


def best(cells: Sequence[Cell], figure: str, rows: Sequence[str] = _ROWS) -> dict[str, Cell]:
    """Each row's best finalist, ours first. A row has no figure if any of its finalists failed."""
    failed = {cell["row"] for cell in cells if cell["failed"]}
    ranked = sorted(
        (cell for cell in cells if cell["figure"] == figure and cell["row"] not in failed),
        key=lambda cell: median(values(cell)),
        reverse=figure == LATENCY,
    )
    winners = {cell["row"]: cell for cell in ranked}
    return {row: winners[row] for row in rows if row in winners}


def lead(workload: str, figure: str, row: str, other: str, cases: Cases) -> float:
    """How many times better `row` is than `other`."""
    winners = best(cases[workload], figure, (row, other))
    ratio = median(values(winners[row])) / median(values(winners[other]))
    return 1 / ratio if figure == LATENCY else ratio


HEAD = ["Model", "Triton", "mosec", "MLServer", "BentoML", "LitServe", "FastAPI"]


def summarize(name: str, cases: Cases) -> list[str]:
    def compare_with(peer: str) -> str:
        leads = (show(lead, name, figure, OURS, peer, cases) for figure in (LATENCY, THROUGHPUT))
        return " / ".join(filter(None, leads))

    return [compare_with(peer.lower()) for peer in HEAD[1:]]


def tables(cases: Cases) -> Iterator[str]:
    for workload in cases:
        yield f"### {workload}"
        yield from compare_rows(workload, cases)
    yield "### Checks"
    yield table(["Server", "Answers checked", "Wrong", "Not 2xx", "Socket errors"], _checks(cases))


def compare_rows(workload: str, cases: Cases, rows: Sequence[str] = _ROWS) -> Iterator[str]:
    """A table of latency, and one of throughput."""
    for figure, unit in (LATENCY, "Median ms, alone"), (THROUGHPUT, "Requests a second"):
        winners = best(cases.get(workload, ()), figure, rows)
        others = winners.keys() - {OURS} if OURS in winners else ()
        leads = {row: times(lead(workload, figure, OURS, row, cases)) for row in others}
        lines = [
            [cell["server"], cell["setting"], spread(values(cell)), leads.get(row, "")]
            for row, cell in winners.items()
        ]
        yield table(["Server", "Setting", unit, "Lead of the defaults"], lines, words=2)


def _checks(cases: Cases) -> Iterator[list[str]]:
    runs: dict[str, list[dict[str, int]]] = {}
    for cells in cases.values():
        for cell in cells:
            name = cell["server"] if cell["row"] in PEERS else f"ndserve, {cell['setting']}"
            runs.setdefault(name, []).extend(cell["runs"])
    for name in sorted(runs, key=lambda name: (not name.startswith(OURS), name.lower())):
        yield [name, *(f"{sum(run[key] for run in runs[name]):,}" for key in _CHECKS)]


def _targets() -> Iterator[Target]:
    words = {LATENCY: "lead in latency", THROUGHPUT: "lead in throughput"}
    for workload, bounds in {
        "mlp": (2, 1.3),
        "lenet": (1.5, 1.15),
        "bigtensor": (2.5, 2.5),
        "tinyyolo": (1.25, 1.25),
    }.items():
        for (figure, word), bound in zip(words.items(), bounds, strict=True):
            measured = partial(lead, workload, figure, OURS, "mosec")
            yield Target(f"{workload}: {word} over mosec", measured, at_least=bound)
    for peer in "MLServer", "BentoML", "LitServe":
        for figure, word in words.items():
            measured = partial(lead, "mlp", figure, ASGI, peer.lower())
            yield Target(f"mlp with no fast path: {word} over {peer}", measured, at_least=3)
    for workload in WORKLOADS:
        measured = partial(lead, workload, THROUGHPUT, V2, OURS)
        yield Target(
            f"{workload}: throughput in V2 binary, relative to msgpack", measured, at_least=0.8
        )


TARGETS = list(_targets())
