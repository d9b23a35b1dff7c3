"""The Open Inference Protocol's routes, but for its probes and its repository extension."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints import v2_descriptions
from ndserve.server.http.routes import PipelineResponse, respond_json
from ndserve.server.pipeline import Pipeline
from ndserve.wire.v2 import DATATYPES

_Handler = Callable[[str, str | None], Awaitable[Response]]

_PARAMETERS = s.by_name({"type": ["string", "number", "boolean"]})
_TENSOR = {
    "name": s.TEXT,
    "datatype": {"enum": [*DATATYPES.values(), "BF16", "BYTES"]},
    "shape": s.SHAPE,
}
_FILLED = s.record(
    _TENSOR,
    {
        "data": {"type": "array", "description": "C order; absent for a binary tensor"},
        "parameters": _PARAMETERS,
    },
)
_REQUEST = s.record(
    {"inputs": s.list_of(_FILLED)},
    {
        "id": s.TEXT,
        "outputs": s.list_of(s.record({"name": s.TEXT}, {"parameters": _PARAMETERS})),
        "parameters": _PARAMETERS,
    },
)
_EXAMPLE = {
    "inputs": [{"name": "input", "datatype": "FP32", "shape": [1, 784], "data": s.DIGIT}],
    "outputs": [{"name": "output", "parameters": {"classification": 3}}],
}
_ANSWER = s.record(
    {"model_name": s.TEXT, "model_version": s.TEXT, "outputs": s.list_of(_FILLED)}, {"id": s.TEXT}
)
_BINARY = {"application/octet-stream": {"schema": s.BYTES}}
_CONFIGURED = s.list_of(s.record({"name": s.TEXT, "data_type": s.TEXT, "dims": s.SHAPE}))
_DURATION = s.record({"count": s.INTEGER, "ns": s.INTEGER})

_BODIES = {"application/json": {"schema": _REQUEST, "example": _EXAMPLE}} | _BINARY
_ANSWERS = {"application/json": {"schema": _ANSWER}} | _BINARY
_SERVER = s.record({"name": s.TEXT, "version": s.TEXT, "extensions": s.list_of(s.TEXT)})
_MODEL_READY = s.record({"name": s.TEXT, "ready": {"const": True}})
_METADATA = s.record(
    {
        "name": s.TEXT,
        "versions": s.list_of(s.TEXT),
        "platform": s.TEXT,
        "inputs": s.list_of(s.record(_TENSOR)),
        "outputs": s.list_of(s.record(_TENSOR)),
    }
)
_CONFIG = s.record(
    {
        "name": s.TEXT,
        "platform": s.TEXT,
        "max_batch_size": s.INTEGER,
        "input": _CONFIGURED,
        "output": _CONFIGURED,
    }
)
_MODEL_STATISTICS = {
    "name": s.TEXT,
    "version": s.TEXT,
    "last_inference": s.INTEGER,
    "inference_count": s.INTEGER,
    "execution_count": s.INTEGER,
    "inference_stats": s.by_name(_DURATION),
    "batch_stats": s.list_of(s.record({"batch_size": s.INTEGER, "compute_infer": _DURATION})),
}
_STATISTICS = s.record({"model_stats": s.list_of(s.record(_MODEL_STATISTICS))})


_EXTENSIONS = """binary_tensor_data classification model_configuration model_repository
    statistics""".split()
_VERSION = s.describe_path("version", "1")


def make_v2_routes(pipeline: Pipeline) -> APIRouter:
    host = pipeline.host
    router, repository = APIRouter(tags=["Open Inference Protocol"]), host.repository

    @router.get("/v2", name="metadata", summary="Server", **s.operation(s.as_json(_SERVER)))
    async def server() -> Response:
        return respond_json(v2_descriptions.describe_server(*_EXTENSIONS))

    # This comes before the route for a model, which would take "stats" for a name.
    @router.get("/v2/models/stats", name="stats", **s.operation(s.as_json(_STATISTICS)))
    async def all_statistics() -> Response:
        """For every version that serves, since it was loaded."""
        return respond_json(v2_descriptions.describe_statistics(host, None, None))

    def route(
        method: str, suffix: str, label: str, described: dict[str, Any]
    ) -> Callable[[_Handler], None]:
        """Add a model's route twice: for its default version, and for one that is named."""

        def add(handler: _Handler) -> None:
            async def endpoint(request: Request) -> Response:
                return await handler(
                    request.path_params["name"], request.path_params.get("version")
                )

            for infix, parameters in ("", []), ("/versions/{version}", [_VERSION]):
                router.add_api_route(
                    f"/v2/models/{{name}}{infix}{suffix}",
                    endpoint,
                    methods=[method],
                    name=label,
                    summary=handler.__name__.capitalize(),
                    description=handler.__doc__,
                    **s.name_model(described, "digits", *parameters),
                )

        return add

    @route("GET", "", "metadata", s.operation(s.as_json(_METADATA)))
    async def metadata(name: str, version: str | None) -> Response:
        return respond_json(await v2_descriptions.describe_model(host, name, version))

    @route("GET", "/ready", "metadata", s.operation(s.as_json(_MODEL_READY)))
    async def ready(name: str, version: str | None) -> Response:
        repository.find(name, version)
        return respond_json({"name": name, "ready": True})

    @route("GET", "/config", "metadata", s.operation(s.as_json(_CONFIG)))
    async def configuration(name: str, version: str | None) -> Response:
        return respond_json(await v2_descriptions.describe_config(host, name, version))

    @route("GET", "/stats", "stats", s.operation(s.as_json(_STATISTICS)))
    async def statistics(name: str, version: str | None) -> Response:
        return respond_json(v2_descriptions.describe_statistics(host, name, version))

    @route("POST", "/infer", "infer", s.operation(_ANSWERS, None, _BODIES))
    async def infer(name: str, version: str | None) -> Response:
        """With `Inference-Header-Content-Length`, binary tensors follow that much JSON."""
        return PipelineResponse(pipeline)

    return router
