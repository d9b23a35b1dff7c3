"""Builds the app."""

import re
import weakref
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from opentelemetry.trace import Tracer, TracerProvider
from starlette.exceptions import HTTPException

from ndserve import __version__
from ndserve.core.errors import NdserveError, quoted
from ndserve.core.limits import DEFAULT_LIMITS, Limits
from ndserve.core.settings import Device, check_keys
from ndserve.loading.folders import find_examples
from ndserve.runtime.devices import choose_device
from ndserve.server.access import Access
from ndserve.server.endpoints.schemas import declare_keys
from ndserve.server.http.admin import admin_routes
from ndserve.server.http.console import console_routes
from ndserve.server.http.load_generator import LoadGenerator
from ndserve.server.http.load_routes import load_routes
from ndserve.server.http.middleware import Gate, raise_as_ours
from ndserve.server.http.routes import gradient_routes, model_routes, monitoring_routes
from ndserve.server.http.v2_routes import v2_routes
from ndserve.server.pipeline import Inference
from ndserve.server.repository.catalog import Catalog
from ndserve.server.repository.host import Service
from ndserve.server.repository.loader import Loader
from ndserve.server.request_log import Ledger
from ndserve.server.scheduling.metrics import Metrics

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]

_ORIGIN = re.compile(r"\*|[a-z][\w+.-]*://[^/\s*]+")


def create_app(
    paths: Paths = (),
    *,
    device: Device = "auto",
    name: str | None = None,
    settings: Mapping[str, Any] | None = None,
    strict_ready: bool = False,
    watch_seconds: float | None = None,
    limits: Limits = DEFAULT_LIMITS,
    api_keys: Sequence[str] = (),
    admin_keys: Sequence[str] = (),
    cors_origins: Sequence[str] = (),
    explain: bool = True,
    access_log: bool = False,
    tracer_provider: TracerProvider | None = None,
    wait: bool = True,
) -> FastAPI:
    """An app, to run or to mount, that serves the models at `paths`, or else the examples.

    `settings` has the keys of model.toml, and applies to every model. With `wait=False` the
    models load in the background, and the readiness route tells when they have. The app cannot
    know where it is bound, so its admin routes are off without `admin_keys`. Gradients can
    reveal a model's weights, and `explain=False` switches that route off.
    """
    access = Access(api_keys, admin_keys, on_loopback=False)
    loader = make_loader(paths, name, device, settings or {}, limits)
    service = Service(loader, watch_seconds=watch_seconds, strict_ready=strict_ready)
    ledger = Ledger(service, access_log)
    app = build_app(service, access, cors_origins, ledger, tracer_provider, explain=explain)
    weakref.finalize(app, service.stopping.set)
    service.start()
    if wait:
        service.started.wait()
    return app


def make_loader(
    paths: Paths, name: str | None, device: Device, settings: Mapping[str, Any], limits: Limits
) -> Loader:
    given = [paths] if isinstance(paths, str | PathLike) else paths
    catalog = Catalog([Path(path) for path in given] or [find_examples()], name)
    check_keys(settings)
    choose_device(device)
    return Loader(catalog, device, dict(settings), limits, Metrics())


def build_app(
    service: Service,
    access: Access,
    cors_origins: Sequence[str],
    ledger: Ledger,
    tracer_provider: TracerProvider | None,
    generator: LoadGenerator | None = None,
    *,
    explain: bool = True,
) -> FastAPI:
    app = FastAPIOffline(
        title="ndserve",
        version=__version__,
        # It only brings Swagger UI's files. Its own page would not work behind a proxy's prefix.
        docs_url=None,
        redoc_url=None,
        exception_handlers={HTTPException: raise_as_ours},
        telemetry={
            "tracing": tracer_provider is not None,
            "tracer_provider": tracer_provider,
            "operation_spans": False,
            "exclude": lambda scope: scope["path"].endswith(("/live", "/health/ready", "/metrics")),
            "metrics": False,
            "logs": False,
            "auto_configure": False,
        },
    )
    tracer = tracer_of(tracer_provider)
    inference = Inference(service, tracer)
    app.include_router(model_routes(service, inference))
    app.include_router(gradient_routes(inference, access, explains=explain))
    app.include_router(v2_routes(service, inference))
    app.include_router(monitoring_routes(service))
    app.include_router(admin_routes(service, access))
    app.include_router(load_routes(service, access, generator))
    app.include_router(console_routes())
    declare_keys(app)
    # Added first, so that middleware which the app's user adds still sees every request. FastAPI
    # names a span after its route, and so tracing takes no shortcut.
    app.add_middleware(Gate, service, access, None if tracer else inference, ledger)
    if cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[_origin(text) for text in cors_origins],
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "X-Explanation", "X-Request-Id"],
        )
    return app


def tracer_of(provider: TracerProvider | None) -> Tracer | None:
    return provider.get_tracer("ndserve", __version__) if provider else None


def _origin(text: str) -> str:
    """As a browser sends it."""
    origin = text.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise NdserveError(f"got the origin {quoted(text)}; expected https://HOST[:PORT], or *")
    return origin
