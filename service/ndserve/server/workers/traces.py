"""Sends traces to an OpenTelemetry collector. It needs the `otel` extra."""

import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ndserve.core import __version__
from ndserve.core.errors import NdserveError, quoted

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider


def make_tracer_provider(endpoint: str) -> "TracerProvider":
    """The SDK reads its own variables too, such as OTEL_TRACES_SAMPLER."""
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise NdserveError("--otlp-endpoint needs ndserve's `otel` extra") from None
    if not endpoint.startswith(("http://", "https://")):
        raise NdserveError(
            f"--otlp-endpoint is {quoted(endpoint)}; expected a URL such as http://localhost:4318"
        )
    if urlsplit(endpoint).path in ("", "/"):
        endpoint = f"{endpoint.removesuffix('/')}/v1/traces"
    name = os.environ.get("OTEL_SERVICE_NAME", "ndserve")
    resource = Resource.create({"host.name": name, "host.version": __version__})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
    return provider
