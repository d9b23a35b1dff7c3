"""Timed and checked calls on a workload, for the sections that time in pairs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ndserve
from benchmarks.bench import Failure
from benchmarks.calls import Caller
from benchmarks.pairs import median_ms
from benchmarks.processes import on_cores
from benchmarks.setups import Setup
from benchmarks.workloads import TOLERANCE, Array, Workload, measure_error


def require(is_right: bool) -> None:
    if not is_right:
        raise Failure("an answer was wrong")


@dataclass
class Checker:
    """It is called with each of a side's answers."""

    side: str
    expected: Array
    tolerance: float = TOLERANCE
    largest_error: float = 0

    def __call__(self, answer: Array) -> None:
        error = measure_error(answer, self.expected)
        if not error <= self.tolerance:
            raise Failure(f"an answer of {self.side} was wrong by {error:.1e} of the largest value")
        self.largest_error = max(self.largest_error, error)


def request_ms(setup: Setup, workload: Workload, port: int, seconds: float = 0) -> float:
    post = setup.request(workload)
    with Caller(port) as caller:
        return median_ms(
            lambda: caller.post(post), seconds, lambda body: require(setup.is_right(workload, body))
        )


def in_process_ms(
    call: Callable[[], object],
    seconds: float = 0,
    check: Callable[..., None] = lambda _: None,
    threads: int = 1,
) -> float:
    with on_cores(threads):
        return median_ms(call, seconds, check)


def loaded(
    source: Path, device: str, settings: Mapping[str, Any] | None = None, threads: int = 1
) -> ndserve.Model:
    """ndserve takes as many threads as it has cores when it loads a model."""
    with on_cores(threads):
        return ndserve.load(source, device=device, settings=settings)


def predict(model: ndserve.Model, inputs: object) -> Array:
    """Give the model's one output."""
    [output] = model.predict(inputs).values()
    return output
