"""The stages of a request as spans, under the one that FastAPI opens."""

import time

from opentelemetry.trace import Tracer, get_current_span

from ndserve.api.exchange import Exchange


def record_stages(tracer: Tracer, exchange: Exchange) -> None:
    """Afterwards, from the times that were kept anyway, so that no stage knows of tracing."""
    job, engine, now = exchange.job, exchange.engine, time.perf_counter()
    if job is None:
        return
    attributes = {"ndserve.model": engine.name, "ndserve.version": engine.version}
    get_current_span().set_attributes(attributes)
    offset = time.time() - now
    moments = (exchange.received, job.submitted, job.started, job.ended, now)
    stamps = [int((moment + offset) * 1e9) for moment in moments]
    for stage, start, end in zip(
        ("decode", "queue", "run", "encode"), stamps, stamps[1:], strict=False
    ):
        tracer.start_span(stage, attributes=attributes, start_time=start).end(end)
