"""One module for each section. benchmarks/README.md has their methods."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from benchmarks.bench import Bench
from benchmarks.findings import Cases, Target
from benchmarks.sections import (
    dl4j,
    footprint,
    gradients,
    growth,
    int8,
    isolation,
    jpeg,
    load,
    memory,
    release,
    rewrites,
    servers,
    tables,
    text,
    ultralytics,
)


class Section(Protocol):
    TARGETS: Sequence[Target]

    def measure(self, bench: Bench) -> Iterator[tuple[str, Any]]:
        """Each case's name and raw figures, as soon as they are known."""

    def tables(self, cases: Cases) -> Iterator[str]:
        """Markdown for the cases that there are."""


SECTIONS: dict[str, Section] = {
    "rewrites": rewrites,
    "int8": int8,
    "servers": servers,
    "release": release,
    "jpeg": jpeg,
    "ultralytics": ultralytics,
    "text": text,
    "tables": tables,
    "dl4j": dl4j,
    "footprint": footprint,
    "memory": memory,
    "isolation": isolation,
    "growth": growth,
    "load": load,
    "gradients": gradients,
}
# These have a case for each of their `WORKLOADS`, which `summarize` makes a row under `HEAD`.
BY_WORKLOAD = {"rewrites": rewrites, "int8": int8, "servers": servers}
