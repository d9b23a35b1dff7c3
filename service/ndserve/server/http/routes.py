"""The routes of models, probes and metrics. A route's `name` is its label in the metrics."""

import asyncio
import inspect
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette._utils import get_route_path
from starlette.types import Receive, Scope, Send

from ndserve.core.errors import Unavailable
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.native import NATIVE
from ndserve.server.endpoints.queries import VersionQuery
from ndserve.server.endpoints.registry import find_target
from ndserve.server.http.transport import HttpTransport
from ndserve.server.pipeline import Pipeline
from ndserve.server.repository.host import ModelHost
from ndserve.server.repository.reports import merge_reports
from ndserve.wire.codecs import JSON, choose_codec

_STATUS = {"state": {"enum": ["loading", "ready", "idle", "failed"]}, "error": s.MAYBE_TEXT}
_TAG = s.MAYBE_TEXT | {"description": "Changes with its files and settings; null until it loads"}
_VERSION = s.record({"version": s.TEXT, **_STATUS, "revision": s.MAYBE_TEXT, "metadata_tag": _TAG})
_STALE = s.BOOLEAN | {"description": "Its newest files failed to load, and older ones serve"}
_MODEL = s.record({"name": s.TEXT, **_STATUS, "stale": _STALE, "versions": s.list_of(_VERSION)})
_INDEX = s.record({"models": s.list_of(_MODEL)})
_TENSOR: s.Schema = {"name": s.TEXT, "dtype": s.TEXT, "shape": s.SHAPE, "kind": s.TEXT}
_TENSOR["example_shape"] = {"type": ["array", "null"]}
_STEPS = {"steps": s.list_of(s.TEXT)}
_ACTIVATION = {"enum": ["softmax", "sigmoid", "none", None]}
_FIELDS = {
    "name": s.TEXT,
    "version": s.TEXT,
    "device": s.TEXT | {"examples": ["cpu", "cuda", "cuda:1"]},
    "inputs": s.list_of(s.record(_TENSOR | {"optional": {"type": "boolean"}}, _STEPS)),
    "outputs": s.list_of(s.record(_TENSOR | {"activation": _ACTIVATION}, _STEPS)),
}
_METADATA = s.as_both_codecs(s.record(_FIELDS))
_NOT_READY = s.record({"ready": {"const": False}, "error": s.TEXT})
_LIVENESS: dict[int | str, s.Schema] = {
    200: {"content": s.as_json(s.record({"live": {"const": True}}))}
}
_READINESS: dict[int | str, s.Schema] = {
    200: {"content": s.as_json(s.record({"ready": {"const": True}}))},
    503: {"description": "Not ready", "content": s.as_json(_NOT_READY)},
}


class PipelineResponse(Response):
    """Leaves the whole request to the pipeline. Only a traced request comes this way."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__()
        self._pipeline = pipeline

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        target = find_target(get_route_path(scope))
        assert target
        await HttpTransport(self._pipeline, scope, receive, send).serve(target)


def make_model_routes(pipeline: Pipeline) -> APIRouter:
    host = pipeline.host
    router = APIRouter(prefix="/models")

    @router.get("", tags=["models"], **s.operation(s.as_both_codecs(_INDEX)))
    async def index(request: Request) -> Response:
        """Every model, with its state and the reason if it failed."""
        models = [
            {
                "name": model.name,
                "state": model.default.state,
                "error": model.default.error,
                "stale": model.is_stale,
                "versions": msgspec.to_builtins(model.versions),
            }
            for model in merge_reports(host.read_reports())
            if not model.unloaded
        ]
        return respond_json({"models": models}, request.headers.get("accept", ""))

    @router.get("/{name}", tags=["models"], **s.name_model(s.operation(_METADATA, VersionQuery)))
    async def metadata(request: Request) -> Response:
        """Inputs, outputs, layers, device and scaling. A free size is -1."""
        name, version = request.path_params["name"], request.query_params.get("version")
        return respond_json(
            await host.read_metadata(name, version), request.headers.get("accept", "")
        )

    async def run_task() -> Response:
        return PipelineResponse(pipeline)

    # /docs shows the routes in this order, with the plainest first.
    for route in sorted(NATIVE, key=lambda route: (route != "predict", route == "backward", route)):
        endpoint, example = NATIVE[route], NATIVE[route].example_model
        described = s.operation(endpoint.answers, endpoint.query_type, endpoint.bodies)
        router.post(
            f"/{{name}}/{route}",
            name=route,
            description=inspect.getdoc(endpoint),
            tags=["admin" if endpoint.task_type.permission == "admin" else "models"],
            include_in_schema=pipeline.access.explains
            or endpoint.task_type.permission != "explain",
            **s.name_model(described, example),
        )(run_task)
    return router


def make_monitoring_routes(host: ModelHost) -> APIRouter:
    router = APIRouter(tags=["monitoring"])

    @router.get(
        "/v2/health/live", name="health", summary="Live", responses=_LIVENESS, response_model=None
    )
    async def live() -> dict[str, bool]:
        """Answers as long as the process does, while models load too, unless its GPU is lost."""
        if not host.is_live():
            raise Unavailable("the GPU has stopped working, and the server needs a restart")
        return {"live": True}

    @router.get(
        "/v2/health/ready",
        name="health",
        summary="Ready",
        responses=_READINESS,
        response_model=None,
    )
    async def ready(response: Response) -> dict[str, bool | str]:
        """Whether the first loads have ended and a model serves; with --strict-ready, all do."""
        if host.is_ready():
            return {"ready": True}
        response.status_code, response.headers["Retry-After"] = 503, "1"
        why = "models are loading, missing or have failed; /models says which"
        return {"ready": False, "error": "stopping" if host.stopping.is_set() else why}

    @router.get("/metrics", response_class=Response, **s.operation({"text/plain": {}}))
    async def metrics() -> Response:
        """For Prometheus, summed over the workers."""
        text = await asyncio.to_thread(generate_latest, host.scrape())
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def respond_json(content: Any, accept: str = "") -> Response:
    """`accept` may ask for msgpack instead."""
    codec = choose_codec(accept, JSON)
    return Response(codec.dumps(content), media_type=codec.media_type)
