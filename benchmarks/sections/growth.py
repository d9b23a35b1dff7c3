"""Time and memory at the usual size and at ten times that."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np

from benchmarks.bench import Bench, say
from benchmarks.direct import request_ms
from benchmarks.findings import Cases, Target, spread, table
from benchmarks.pairs import Series
from benchmarks.processes import serving
from benchmarks.servers.ours import Ndserve
from benchmarks.usage import peak_mb, resident_mb
from benchmarks.workloads import Recipe, Workload, with_random_sample
from ndserve import layers

# Each gives milliseconds and megabytes for the usual size and for ten times that.
Trial = Callable[[Bench], list[tuple[float, float]]]

_ROWS, _STEPS, _MODELS = 64, 200, 10
_TITLES = {
    "batch": f"lenet, {_ROWS} rows",
    "sequence": f"Two LSTMs of 200, 16 rows of {_STEPS} steps",
    "models": f"{_MODELS} more copies of lenet",
}
_RECURRENT = Recipe(
    lambda: [layers.LSTM(200), layers.LSTM(200), layers.LastStep(), layers.Dense(10)], (77, None)
)
_FIGURES = ("time", "memory")


def measure(bench: Bench) -> Iterator[tuple[str, dict[str, Series]]]:
    for case, prepare in {"batch": _batch, "sequence": _sequence, "models": _models}.items():
        with bench.attempt(f"growth with {case}"):
            trial = prepare(bench)
            figures: dict[str, Series] = {name: {"usual": [], "tenfold": []} for name in _FIGURES}
            for _ in range(bench.rounds):
                for size, pair in zip(("usual", "tenfold"), trial(bench), strict=True):
                    say(f"  {case}, {size}: {pair[0]:.1f} ms, {pair[1]:.1f} MB")
                    for figure, value in zip(_FIGURES, pair, strict=True):
                        figures[figure][size].append(round(value, 3))
            yield case, figures


def _batch(bench: Bench) -> Trial:
    file = bench.workload("lenet").file
    shapes = [(rows, 1, 28, 28) for rows in (1, _ROWS, 10 * _ROWS)]
    return partial(_requests, [with_random_sample(file, shape) for shape in shapes])


def _sequence(bench: Bench) -> Trial:
    _RECURRENT.network().export(file := bench.folder / "lstm.onnx")
    shapes = [(16, 77, steps) for steps in (1, _STEPS, 10 * _STEPS)]
    return partial(_requests, [with_random_sample(file, shape) for shape in shapes])


def _requests(workloads: list[Workload], bench: Bench) -> list[tuple[float, float]]:
    """Memory is the peak above that of a fresh server which has answered the least request."""
    setup, (least, *sizes), pairs = Ndserve(bench.device), workloads, []
    for workload in sizes:
        # A server for each size, or what the smaller run left would count against the larger.
        with serving(setup, least) as server:
            peak_mb(server.processes())
            base = peak_mb(server.processes())
            request_ms(setup, workload, server.port)
            memory = peak_mb(server.processes()) - base
            pairs.append((request_ms(setup, workload, server.port, bench.seconds / 4), memory))
    return pairs


def _models(bench: Bench) -> Trial:
    lenet = bench.workload("lenet")
    names = [f"copy{index}" for index in range(10 * _MODELS)]
    files = [shutil.copy(lenet.file, bench.folder / f"{name}.onnx") for name in names]

    def start(count: int) -> tuple[float, float]:
        setup = Ndserve(bench.device, other_models=tuple(files[:count]))
        with serving(setup, lenet) as server:
            for name in names[:count]:
                request_ms(setup, replace(lenet, name=name), server.port)
            return server.ready_seconds * 1e3, resident_mb(server.processes())

    def trial(_: Bench) -> list[tuple[float, float]]:
        """Both are counted above those of a server with one model."""
        base = start(0)
        return [tuple(np.subtract(start(count), base).tolist()) for count in (_MODELS, len(files))]

    return trial


def _growth(case: str, figure: str, cases: Cases) -> float:
    series = cases[case][figure]
    if median(series["usual"]) <= 0:
        raise KeyError(f"the {figure} at the usual size was lost in the noise")
    return median(series["tenfold"]) / median(series["usual"])


def tables(cases: Cases) -> Iterator[str]:
    rows = [
        [_TITLES[case], f"{figure}, {unit}", *map(spread, figures[figure].values())]
        for case, figures in cases.items()
        for figure, unit in zip(_FIGURES, ("ms", "MB"), strict=True)
    ]
    yield table(["Usual size", "Figure", "At that size", "At ten times"], rows, words=2)


TARGETS = [
    Target(f"Growth of {figure} at 10x the {words}", partial(_growth, case, figure), at_most=12)
    for case, words in (("batch", "batch"), ("sequence", "steps"), ("models", "models"))
    for figure in _FIGURES
]
