"""DL4J's own `output()` in a warm JVM, against `predict` on the same zip and the same core."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

from benchmarks.bench import Bench, Failure, say
from benchmarks.direct import in_process_ms, loaded
from benchmarks.dl4j.networks import NETWORKS, Dl4jNetwork
from benchmarks.dl4j.stopwatch import Stopwatch
from benchmarks.findings import Cases, Target, spread, table, times
from benchmarks.pairs import interleave, paired_ratio
from tests.oracle.jvm import missing_tools
from tests.oracle.tolerance import difference


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Any]]]:
    if "dl4j" not in bench.peers:
        return
    if missing := missing_tools():
        raise Failure(f"DL4J needs {' and '.join(missing)} on the PATH")
    with Stopwatch(bench.folder) as jvm:
        for network in NETWORKS:
            with bench.attempt(f"DL4J's {network.name}"):
                yield network.name, _compare(bench, jvm, network)


def _compare(bench: Bench, jvm: Stopwatch, network: Dl4jNetwork) -> dict[str, Any]:
    model, sample = loaded(network.zip(), bench.device), network.sample
    [output] = model.predict(sample).values()
    if problem := difference(output, jvm.load(network)):
        raise Failure(f"the outputs differ: {problem}")
    say(f"  {network.name}: the outputs agree; warming the JVM")
    # A large picture's time is in native code, which needs little warming.
    jvm.median_ms(bench.seconds * (2 if sample.size > 100_000 else 8))
    sides = {
        "dl4j": lambda: jvm.median_ms(bench.seconds / 4),
        "ndserve": lambda: in_process_ms(lambda: model.predict(sample), bench.seconds / 4),
    }
    return {"shape": network.shape, **interleave(sides, bench.rounds)}


def lead(name: str, cases: Cases) -> float:
    return paired_ratio(cases[name]["dl4j"], cases[name]["ndserve"])


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [
            *(name, "x".join(map(str, item["shape"]))),
            *(spread(item["dl4j"]), spread(item["ndserve"]), times(lead(name, cases))),
        ]
        for name, item in cases.items()
    ]
    yield table(["Network", "Input", "DL4J, ms", "ndserve, ms", "Lead"], rows, words=2)


TARGETS = [
    *(Target(f"{n.name}: lead over DL4J", partial(lead, n.name), at_least=1) for n in NETWORKS),
    Target(
        "Geometric mean of the leads over DL4J",
        lambda cases: geometric_mean([lead(network.name, cases) for network in NETWORKS]),
        at_least=3,
    ),
]
