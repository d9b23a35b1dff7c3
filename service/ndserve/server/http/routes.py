"""The routes of models, probes and metrics. A route's `name` is its label in the metrics."""

import asyncio
from functools import partial
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.types import Receive, Scope, Send

from ndserve.core.errors import Forbidden, Unavailable
from ndserve.server.access import Access
from ndserve.server.endpoints import schemas
from ndserve.server.endpoints.queries import (
    ArraysQuery,
    DetectQuery,
    ExplainQuery,
    PredictQuery,
    VersionQuery,
)
from ndserve.server.endpoints.schemas import DetectorName, ModelName, operation
from ndserve.server.pipeline import Inference
from ndserve.server.repository.host import Service
from ndserve.server.repository.reports import merged
from ndserve.wire.codecs import JSON, for_accept


class Delegated(Response):
    """Leaves the whole exchange to the inference path, which speaks ASGI."""

    def __init__(
        self, inference: Inference, route: str, name: str, version: str | None = None
    ) -> None:
        super().__init__()
        self._answer = partial(inference.answer, route, name, version)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._answer(scope, receive, send)


def model_routes(service: Service, inference: Inference) -> APIRouter:
    router = APIRouter(prefix="/models", tags=["models"])

    @router.get("", **operation(schemas.negotiated(schemas.INDEX)))
    async def index(request: Request) -> Response:
        """Every model, with its state and the reason if it failed."""
        models = [
            {
                "name": model.name,
                "state": model.default.state,
                "error": model.default.error,
                "versions": msgspec.to_builtins(model.versions),
            }
            for model in merged(service.reports())
            if not model.unloaded
        ]
        return _negotiated(request, {"models": models})

    @router.get("/{name}", **operation(schemas.negotiated(schemas.METADATA), VersionQuery))
    async def metadata(name: ModelName, request: Request) -> Response:
        """Inputs, outputs, layers, device and scaling. A free size is -1."""
        scheduler = service.repository.scheduler(name, request.query_params.get("version"))
        return _negotiated(request, scheduler.engine.metadata())

    @router.post(
        "/{name}/predict", **operation(schemas.PREDICTION, PredictQuery, schemas.PREDICT_BODIES)
    )
    async def predict(name: ModelName) -> Response:
        """Run the model. An input `x` may come with `x_mask`, and `outputs` may name any layer."""
        return Delegated(inference, "predict", name)

    @router.post(
        "/{name}/detect", **operation(schemas.DETECTIONS, DetectQuery, schemas.DETECT_BODIES)
    )
    async def detect(name: DetectorName) -> Response:
        """The YOLO boxes of each image, best first; or for `Accept: image/png`, drawn on it."""
        return Delegated(inference, "detect", name)

    return router


def monitoring_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["monitoring"])

    @router.get("/v2/health/live", name="health", summary="Live")
    async def live() -> dict[str, bool]:
        """Answers as long as the process does, while models load too, unless its GPU is lost."""
        if not service.is_live():
            raise Unavailable("the GPU has stopped working, and the server needs a restart")
        return {"live": True}

    @router.get(
        "/v2/health/ready",
        name="health",
        summary="Ready",
        responses=schemas.READINESS,
        response_model=None,
    )
    async def ready(response: Response) -> dict[str, bool | str]:
        """Whether the first loads have ended and a model serves; with --strict-ready, all do."""
        if service.is_ready():
            return {"ready": True}
        response.status_code, response.headers["Retry-After"] = 503, "1"
        why = "models are loading, missing or have failed; /models says which"
        return {"ready": False, "error": "stopping" if service.stopping.is_set() else why}

    @router.get("/metrics", response_class=Response, **operation({"text/plain": {}}))
    async def metrics() -> Response:
        """For Prometheus, summed over the workers."""
        text = await asyncio.to_thread(generate_latest, service.scrape())
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def _negotiated(request: Request, content: Any) -> Response:
    codec = for_accept(request.headers.get("accept", ""), JSON)
    return Response(codec.dumps(content), media_type=codec.media_type)


def gradient_routes(inference: Inference, access: Access, *, explains: bool) -> APIRouter:
    router = APIRouter(prefix="/models")

    @router.post(
        "/{name}/explain",
        tags=["models"],
        include_in_schema=explains,
        **operation(schemas.EXPLANATION, ExplainQuery, schemas.EXPLAIN_BODIES),
    )
    async def explain(name: ModelName) -> Response:
        """What each input value did for a class, an element or a box; for `Accept: image/png`,
        as a heat map, with the rest of the answer in the header `X-Explanation`."""
        if not explains:
            raise Forbidden("explain is switched off on this server (--no-explain)")
        return Delegated(inference, "explain", name)

    @router.post(
        "/{name}/backward",
        tags=["admin"],
        **operation(schemas.GRADIENTS, ArraysQuery, schemas.BACKWARD_BODIES),
    )
    async def backward(name: ModelName, request: Request) -> Response:
        """The gradients of sum(epsilon * output), for inputs, layers and parameters."""
        access.check_admin(dict(request.scope["headers"]))
        return Delegated(inference, "backward", name)

    return router
