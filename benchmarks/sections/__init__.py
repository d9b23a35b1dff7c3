"""One module for each section of docs/performance.md, where the methods are."""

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
    overhead,
    release,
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
    "servers": servers,
    "release": release,
    "overhead": overhead,
    "jpeg": jpeg,
    "ultralytics": ultralytics,
    "text": text,
    "tables": tables,
    "dl4j": dl4j,
    "footprint": footprint,
    "isolation": isolation,
    "growth": growth,
    "load": load,
    "int8": int8,
    "gradients": gradients,
}
