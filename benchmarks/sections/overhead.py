"""tinyyolo served, against `session.run` alone on the same core."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.bench import Bench
from benchmarks.calls import Caller
from benchmarks.direct import in_process_ms, request_ms, require
from benchmarks.findings import Cases, Target, spread, table, times
from benchmarks.pairs import Series, interleave, paired_ratio
from benchmarks.processes import serving
from benchmarks.programs.model import one_thread_session
from benchmarks.servers.ours import Ndserve
from benchmarks.setups import Setup
from benchmarks.workloads import Workload
from ndserve.runtime.devices import Device, choose_device, parse_gpu

_REQUESTS_EACH = 2
_TITLES = {"latency": "ms, 1 connection", "throughput": "A second, 4 connections"}


def measure(bench: Bench) -> Iterator[tuple[str, Series]]:
    workload, setup = bench.workload("tinyyolo"), Ndserve(bench.device)
    providers = Device(parse_gpu(choose_device(bench.device))).list_providers()
    session, feeds = one_thread_session(workload.file, providers), {"input": workload.sample}
    burst = workload.connections * _REQUESTS_EACH

    def alone_ms(runs: int) -> float:
        return in_process_ms(lambda: [session.run(None, feeds) for _ in range(runs)]) / runs

    with serving(setup, workload) as server:
        sides: dict[str, Callable[[], float]] = {
            "alone": lambda: alone_ms(1),
            "served": lambda: request_ms(setup, workload, server.port),
        }
        yield "latency", interleave(sides, 10 * bench.rounds)
        sides = {
            "alone": lambda: 1e3 / alone_ms(burst),
            "served": lambda: burst / _burst_seconds(setup, workload, server.port),
        }
        yield "throughput", interleave(sides, 3 * bench.rounds)


def _burst_seconds(setup: Setup, workload: Workload, port: int) -> float:
    """A fixed number of requests, since a fixed time would end in the middle of a run."""
    post = setup.request(workload)

    def send(_: int) -> list[bytes]:
        with Caller(port) as caller:
            return [caller.post(post) for _ in range(_REQUESTS_EACH)]

    with ThreadPoolExecutor(workload.connections) as pool:
        started = time.perf_counter()
        answers = list(pool.map(send, range(workload.connections)))
        seconds = time.perf_counter() - started
    require(all(setup.is_right(workload, body) for bodies in answers for body in bodies))
    return seconds


def _ratio(series: Series) -> float:
    return paired_ratio(series["served"], series["alone"])


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [_TITLES[case], spread(series["alone"]), spread(series["served"]), times(_ratio(series))]
        for case, series in cases.items()
    ]
    yield table(["tinyyolo", "`session.run`", "Served", "Ratio"], rows)


TARGETS = [
    Target(
        "tinyyolo: latency to `session.run`'s", lambda cases: _ratio(cases["latency"]), at_most=1.05
    ),
    Target(
        "tinyyolo: throughput to `session.run`'s",
        lambda cases: _ratio(cases["throughput"]),
        at_least=0.95,
    ),
]
