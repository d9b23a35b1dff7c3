"""Timed and checked calls on a workload, for the sections that time in pairs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ndserve
from benchmarks.bench import Failure
from benchmarks.calls import Caller
from benchmarks.pairs import median_ms
from benchmarks.processes import SERVER_CORE, on_core
from benchmarks.setups import Setup
from benchmarks.workloads import Workload


def require(is_right: bool) -> None:
    if not is_right:
        raise Failure("an answer was wrong")


def request_ms(setup: Setup, workload: Workload, port: int, seconds: float = 0) -> float:
    post = setup.request(workload)
    with Caller(port) as caller:
        return median_ms(
            lambda: caller.post(post), seconds, lambda body: require(setup.is_right(workload, body))
        )


def in_process_ms(
    call: Callable[[], object], seconds: float = 0, check: Callable[..., None] = lambda _: None
) -> float:
    with on_core(SERVER_CORE):
        return median_ms(call, seconds, check)


def loaded(source: Path, device: str, settings: Mapping[str, Any] | None = None) -> ndserve.Model:
    """ndserve takes as many threads as it has cores, so it is loaded with one."""
    with on_core(SERVER_CORE):
        return ndserve.load(source, device=device, settings=settings)
