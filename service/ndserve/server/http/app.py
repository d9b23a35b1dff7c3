"""Builds the app."""

import math
import re
import weakref
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from opentelemetry.trace import TracerProvider
from starlette.exceptions import HTTPException

from ndserve.core import __version__
from ndserve.core.errors import NdserveError, quoted
from ndserve.core.limits import DEFAULT_LIMITS, Limits
from ndserve.core.settings import Device, check_keys
from ndserve.loading.folders import find_examples
from ndserve.loading.hub import download_if_remote
from ndserve.runtime.devices import choose_device
from ndserve.server.access import Access
from ndserve.server.http.admin import make_admin_routes
from ndserve.server.http.console import make_console_routes
from ndserve.server.http.foreign_routes import make_foreign_routes
from ndserve.server.http.load_generator import LoadGenerator
from ndserve.server.http.load_routes import make_load_routes
from ndserve.server.http.middleware import HttpMiddleware
from ndserve.server.http.routes import make_model_routes, make_monitoring_routes
from ndserve.server.http.transport import raise_as_ours
from ndserve.server.http.v2_routes import make_v2_routes
from ndserve.server.pipeline import Pipeline
from ndserve.server.repository.budget import MemoryBudget
from ndserve.server.repository.catalog import Catalog
from ndserve.server.repository.host import ModelHost
from ndserve.server.repository.loader import Loader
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
    model_memory: int | None = None,
    limits: Limits = DEFAULT_LIMITS,
    api_keys: Sequence[str] = (),
    admin_keys: Sequence[str] = (),
    cors_origins: Sequence[str] = (),
    explain: bool = True,
    access_log: bool = False,
    tracer_provider: TracerProvider | None = None,
    wait: bool = True,
) -> FastAPI:
    """Make a FastAPI app that serves models, to run or to mount in another app.

    Args:
        paths: Model files, model folders, repositories or `hf://OWNER/NAME[@REVISION]`. By default,
            the example models.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        name: The name to serve a lone model under.
        settings: The keys of model.toml, which apply to every model.
        strict_ready: Whether the app is ready only once every model is.
        watch_seconds: How often to look for changed files. By default, never.
        model_memory: The bytes that loaded models may take together. With it, a model loads at
            its first request, and the least recently used are evicted. By default, all are loaded.
        limits: The limits on requests.
        api_keys: If there are any, a caller needs one of them.
        admin_keys: The keys for the admin routes. The app cannot know where it is bound, so
            without any these routes are off.
        cors_origins: The origins whose pages may call the app.
        explain: Whether to offer `explain`, whose gradients can reveal a model's weights.
        access_log: Whether to log every request, and not only those that fail.
        tracer_provider: An OpenTelemetry provider to send spans to.
        wait: Whether to return only once the models have loaded. Otherwise the readiness route
            tells when they have.

    Returns:
        The app.

    Example:
        >>> app = ndserve.create_app("models/digits", device="cpu")
        >>> "/models/{name}/predict" in app.openapi()["paths"]
        True
    """
    access = Access(api_keys, admin_keys, on_loopback=False, explains=explain)
    loader = make_loader(paths, name, device, settings or {}, limits, model_memory)
    host = ModelHost(loader, watch_seconds=watch_seconds, strict_ready=strict_ready)
    app = build_app(Pipeline(host, access, access_log, tracer_provider), cors_origins)
    weakref.finalize(app, host.stopping.set)
    host.start()
    if wait:
        host.started.wait()
    return app


def make_loader(
    paths: Paths,
    name: str | None,
    device: Device,
    settings: Mapping[str, Any],
    limits: Limits,
    model_memory: int | None = None,
) -> Loader:
    if not (
        model_memory is None
        or (isinstance(model_memory, int | float) and 0 < model_memory < math.inf)
    ):
        raise NdserveError(f"model_memory is {quoted(model_memory)}; expected a number of bytes")
    given = [paths] if isinstance(paths, str | PathLike) else paths
    check_keys(settings)
    choose_device(device)
    # The catalog holds only local paths, so that no later scan or command can download.
    file = settings.get("file")
    local = [download_if_remote(Path(path), file) for path in given]
    catalog = Catalog(local or [find_examples()], name, file)
    metrics = Metrics()
    budget = MemoryBudget(int(model_memory), metrics) if model_memory else None
    return Loader(catalog, device, dict(settings), limits, metrics, budget)


def build_app(
    pipeline: Pipeline, cors_origins: Sequence[str], generator: LoadGenerator | None = None
) -> FastAPI:
    app = FastAPIOffline(
        title="ndserve",
        version=__version__,
        # It only brings Swagger UI's files. Its own page would not work behind a proxy's prefix.
        docs_url=None,
        redoc_url=None,
        exception_handlers={HTTPException: raise_as_ours},
        telemetry={
            "tracing": pipeline.traces is not None,
            "tracer_provider": pipeline.traces,
            "operation_spans": False,
            "exclude": lambda scope: scope["path"].endswith(("/live", "/health/ready", "/metrics")),
            "metrics": False,
            "logs": False,
            "auto_configure": False,
        },
    )
    app.include_router(make_model_routes(pipeline))
    app.include_router(make_v2_routes(pipeline))
    app.include_router(make_foreign_routes(pipeline))
    app.include_router(make_monitoring_routes(pipeline.host))
    app.include_router(make_admin_routes(pipeline.host, pipeline.access))
    app.include_router(make_load_routes(pipeline.host, pipeline.access, generator))
    app.include_router(make_console_routes())
    _declare_keys(app)
    # It is added first, so that middleware which the app's user adds still sees every request.
    app.add_middleware(HttpMiddleware, pipeline)
    if cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[_read_origin(text) for text in cors_origins],
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "X-Explanation", "X-Request-Id"],
        )
    return app


def _declare_keys(app: FastAPI) -> None:
    """Keys are checked ahead of the routes, so FastAPI does not know of them."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        scheme = {"type": "http", "scheme": "bearer", "description": "If the server has keys"}
        schema.setdefault("components", {})["securitySchemes"] = {"key": scheme}
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _read_origin(text: str) -> str:
    """Spell it as a browser does."""
    origin = text.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise NdserveError(f"got the origin {quoted(text)}; expected https://HOST[:PORT], or *")
    return origin
