"""The routes."""

from typing import Any

from fastapi import APIRouter, Request, Response

from ndserve.api import schemas
from ndserve.api.inference import DETECT_OPTIONS, PREDICT_OPTIONS, Inference
from ndserve.api.schemas import operation
from ndserve.serving.repository import Repository
from ndserve.wire.codecs import JSON, for_accept


def model_routes(repository: Repository, inference: Inference) -> APIRouter:
    router = APIRouter(prefix="/models", tags=["models"])

    @router.get("", **operation(schemas.INDEX))
    async def list_models(request: Request) -> Response:
        """Every model, with its state and the reason if it failed."""
        return _negotiated(request, {"models": repository.index()})

    @router.get("/{name}", **operation(schemas.METADATA, ("version",)))
    async def describe_model(name: str, request: Request) -> Response:
        """Inputs, outputs, layers, device and scaling. A free size is -1."""
        scheduler = repository.scheduler(name, request.query_params.get("version"))
        return _negotiated(request, scheduler.engine.metadata())

    @router.post(
        "/{name}/predict", **operation(schemas.PREDICTION, PREDICT_OPTIONS, takes_body=True)
    )
    async def predict(name: str, request: Request) -> Response:
        """Run the model. An input `x` may come with `x_mask`, and `outputs` may name any layer."""
        answer = await inference.predict(name, request.scope, request.receive)
        return Response(answer.body, media_type=answer.media_type)

    @router.post("/{name}/detect", **operation(schemas.DETECTIONS, DETECT_OPTIONS, takes_body=True))
    async def detect(name: str, request: Request) -> Response:
        """The YOLO boxes of each image, best first."""
        answer = await inference.detect(name, request.scope, request.receive)
        return Response(answer.body, media_type=answer.media_type)

    return router


def health_routes(repository: Repository, strict_ready: bool) -> APIRouter:
    router = APIRouter(prefix="/v2/health", tags=["health"])

    @router.get("/live")
    async def live() -> dict[str, bool]:
        """Answers as long as the process does, while models load too."""
        return {"live": True}

    @router.get("/ready", responses={503: {"description": "Not ready"}})
    async def ready(response: Response) -> dict[str, bool | str]:
        """Whether the first loads have ended and a model serves; with --strict-ready, all do."""
        if repository.is_ready(strict=strict_ready):
            return {"ready": True}
        response.status_code = 503
        return {"ready": False, "error": "models are loading or have failed; /models says which"}

    return router


def _negotiated(request: Request, content: Any) -> Response:
    codec = for_accept(request.headers.get("accept", ""), JSON)
    return Response(codec.dumps(content), media_type=codec.media_type)
