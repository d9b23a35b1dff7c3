"""The stages of a request as spans, under the one that its protocol opens."""

import time
from collections.abc import Sequence

from opentelemetry.trace import Tracer, get_current_span

from ndserve.runtime.engine import Engine

_STAGES = ("decode", "queue", "run", "encode")


def record_stages(tracer: Tracer, engine: Engine, moments: Sequence[float]) -> None:
    """Afterwards, from the times that were kept anyway, so that no stage knows of tracing."""
    attributes = {"ndserve.model": engine.name, "ndserve.version": engine.version}
    get_current_span().set_attributes(attributes)
    offset = time.time() - time.perf_counter()
    stamps = [int((moment + offset) * 1e9) for moment in moments]
    for stage, start, end in zip(_STAGES, stamps, stamps[1:], strict=False):
        tracer.start_span(stage, attributes=attributes, start_time=start).end(end)
