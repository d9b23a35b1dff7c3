"""`ndserve load` against wrk, on the same server."""

import json
from collections.abc import Iterator
from functools import partial

from benchmarks import wrk
from benchmarks.bench import Bench, Failure, say
from benchmarks.findings import Cases, Target, spread, table, times
from benchmarks.pairs import Series, interleave, paired_ratio
from benchmarks.processes import CLIENT_CORE, finish, pinned, serving
from benchmarks.rounds import LATENCY, THROUGHPUT
from benchmarks.servers.ours import NDSERVE, Ndserve
from benchmarks.setups import HOST
from benchmarks.workloads import Workload

_TITLES = {LATENCY: "Median ms, 1 connection", THROUGHPUT: "A second, 32 connections"}


def measure(bench: Bench) -> Iterator[tuple[str, Series]]:
    workload = bench.workload("lenet")
    with serving(Ndserve(bench.device), workload) as server:
        for figure, connections in (LATENCY, 1), (THROUGHPUT, workload.connections):
            sides = {
                name: partial(tool, bench, workload, server.port, connections, figure)
                for name, tool in (("wrk", _wrk), ("load", _load))
            }
            yield figure, interleave(sides, bench.rounds)


def _wrk(bench: Bench, workload: Workload, port: int, connections: int, figure: str) -> float:
    run = wrk.run(Ndserve(bench.device), workload, port, connections, bench.seconds)
    return wrk.require_clean(run)[figure]


def _load(bench: Bench, workload: Workload, port: int, connections: int, figure: str) -> float:
    (body := bench.folder / "body.msgpack").write_bytes(
        Ndserve(bench.device).request(workload).body
    )
    command = [*NDSERVE, "load", f"http://{HOST}:{port}", f"--model={workload.name}", "--json=-"]
    command += [f"--input={body}", f"--concurrency={connections}", f"--duration={bench.seconds}"]
    [step] = json.loads(finish(pinned(CLIENT_CORE, [*command, "--warm-up=0"])))["steps"]
    if step["failed"]:
        raise Failure(f"requests failed: {step['failures']}")
    if step["warning"]:
        say(f"  ndserve load warns: {step['warning']}")
    return step["latency_ms"]["p50"] if figure == LATENCY else step["throughput"]


def _ratio(figure: str, cases: Cases) -> float:
    return paired_ratio(cases[figure]["load"], cases[figure]["wrk"])


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [_TITLES[case], spread(series["wrk"]), spread(series["load"]), times(_ratio(case, cases))]
        for case, series in cases.items()
    ]
    yield table(["lenet", "wrk", "`ndserve load`", "Ratio"], rows)


TARGETS = [
    Target(
        f"`ndserve load`: {word}, relative to wrk",
        partial(_ratio, figure),
        at_least=0.9,
        at_most=1.1,
    )
    for figure, word in ((LATENCY, "latency"), (THROUGHPUT, "throughput"))
]
