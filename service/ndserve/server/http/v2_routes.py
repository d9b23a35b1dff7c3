"""The Open Inference Protocol over REST, with Triton's extensions. The probes and the repository
routes are with the others of their kind."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from ndserve.server.endpoints import v2_descriptions
from ndserve.server.endpoints.schemas import as_json, describe_path, operation
from ndserve.server.http import v2_schemas
from ndserve.server.http.routes import ModelName, PipelineResponse
from ndserve.server.pipeline import Pipeline
from ndserve.wire.codecs import JSON

_EXTENSIONS = """binary_tensor_data classification model_configuration model_repository
    statistics""".split()
_VERSION = describe_path("version", "1")


def make_v2_routes(pipeline: Pipeline) -> APIRouter:
    host = pipeline.host
    router, repository = APIRouter(tags=["Open Inference Protocol"]), host.repository

    @router.get("/v2", name="metadata", summary="Server", **operation(as_json(v2_schemas.SERVER)))
    async def server() -> Response:
        return _respond(v2_descriptions.describe_server(*_EXTENSIONS))

    # Ahead of the route for a model, which would take "stats" for a name.
    @router.get("/v2/models/stats", name="stats", **operation(as_json(v2_schemas.STATISTICS)))
    async def all_statistics() -> Response:
        """For every version that serves, since it was loaded."""
        return _respond(v2_descriptions.describe_statistics(host, None, None))

    def route(
        method: str, suffix: str, label: str, described: dict[str, Any]
    ) -> Callable[[Callable[[str, str | None], Response]], None]:
        """Adds a model's route twice: for its default version, and for one that is named."""

        def add(handler: Callable[[str, str | None], Response]) -> None:
            async def endpoint(name: ModelName, request: Request) -> Response:
                return handler(name, request.path_params.get("version"))

            for infix, parameters in ("", []), ("/versions/{version}", [_VERSION]):
                router.add_api_route(
                    f"/v2/models/{{name}}{infix}{suffix}",
                    endpoint,
                    methods=[method],
                    name=label,
                    summary=handler.__name__.capitalize(),
                    description=handler.__doc__,
                    responses=described["responses"],
                    openapi_extra=described["openapi_extra"] | {"parameters": parameters},
                )

        return add

    @route("GET", "", "metadata", operation(as_json(v2_schemas.METADATA)))
    def metadata(name: str, version: str | None) -> Response:
        return _respond(v2_descriptions.describe_model(repository, name, version))

    @route("GET", "/ready", "metadata", operation(as_json(v2_schemas.MODEL_READY)))
    def ready(name: str, version: str | None) -> Response:
        repository.find_queue(name, version)
        return _respond({"name": name, "ready": True})

    @route("GET", "/config", "metadata", operation(as_json(v2_schemas.CONFIG)))
    def configuration(name: str, version: str | None) -> Response:
        return _respond(v2_descriptions.describe_config(repository, name, version))

    @route("GET", "/stats", "stats", operation(as_json(v2_schemas.STATISTICS)))
    def statistics(name: str, version: str | None) -> Response:
        return _respond(v2_descriptions.describe_statistics(host, name, version))

    @route("POST", "/infer", "infer", operation(v2_schemas.ANSWERS, None, v2_schemas.BODIES))
    def infer(name: str, version: str | None) -> Response:
        """With `Inference-Header-Content-Length`, binary tensors follow that much JSON."""
        return PipelineResponse(pipeline)

    return router


def _respond(content: Any) -> Response:
    return Response(JSON.dumps(content), media_type=JSON.media_type)
