"""The gradient of the input, against the forward pass."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.bench import Bench
from benchmarks.direct import in_process_ms, loaded, require
from benchmarks.findings import Cases, Target, spread, table, times
from benchmarks.pairs import Series, interleave, paired_ratio

_WORKLOADS = ("lenet", "tinyyolo")


def measure(bench: Bench) -> Iterator[tuple[str, Series]]:
    for name in _WORKLOADS:
        with bench.attempt(f"gradients of {name}"):
            yield name, _compare(bench, name)


def _compare(bench: Bench, name: str) -> Series:
    workload = bench.workload(name)
    model, sample = loaded(workload.file, bench.device), workload.sample
    epsilon = np.random.default_rng(0).standard_normal(workload.expected.shape, np.float32)
    calls = {
        "forward": lambda: model.predict(sample),
        "backward": lambda: model.backward(sample, epsilon),
    }
    sides = {side: partial(in_process_ms, call, bench.seconds / 10) for side, call in calls.items()}
    series = interleave(sides, 3 * bench.rounds)
    gradient = model.backward(sample, epsilon)["input"]
    require(gradient.shape == sample.shape and np.isfinite(gradient).all() and gradient.any())
    return series


def _cost(name: str, cases: Cases) -> float:
    return paired_ratio(cases[name]["backward"], cases[name]["forward"])


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [name, spread(series["forward"]), spread(series["backward"]), times(_cost(name, cases))]
        for name, series in cases.items()
    ]
    yield table(["Model", "`predict`, ms", "`backward`, ms", "Ratio"], rows)


TARGETS = [
    Target(f"{name}: time of `backward`, relative to `predict`", partial(_cost, name), at_most=4)
    for name in _WORKLOADS
]
