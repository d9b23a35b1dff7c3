"""The routes of OpenAI's, Cohere's and Jina's APIs."""

import inspect
from typing import Any

from fastapi import APIRouter, Request, Response

from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.foreign import FOREIGN
from ndserve.server.endpoints.openai import OpenAiEndpoint
from ndserve.server.endpoints.queries import Query
from ndserve.server.http.routes import PipelineResponse, respond_json
from ndserve.server.pipeline import Pipeline

_MODEL = s.record({"id": s.TEXT, "object": s.TEXT, "created": s.INTEGER, "owned_by": s.TEXT})
_MODELS = s.record({"object": {"const": "list"}, "data": s.list_of(_MODEL)})


def make_foreign_routes(pipeline: Pipeline) -> APIRouter:
    router, repository = APIRouter(tags=["OpenAI and Cohere"]), pipeline.repository

    async def run_task() -> Response:
        return PipelineResponse(pipeline)

    for path, endpoint in FOREIGN.items():
        bodies = {"application/json": {"schema": endpoint.request, "example": endpoint.example}}
        router.post(
            path,
            name=endpoint.route,
            description=inspect.getdoc(endpoint),
            **s.operation(s.as_json(endpoint.answer), Query, bodies, endpoint.error),
        )(run_task)

    def describe(answer: s.Schema) -> s.Schema:
        return s.operation(s.as_json(answer), error=OpenAiEndpoint.error)

    @router.get("/v1/models", name="index", summary="Models", **describe(_MODELS))
    async def list_models() -> Response:
        """Every model that is ready or idle."""
        models = repository.models
        names = [name for name in sorted(models) if any(x.slot for x in models[name])]
        return respond_json({"object": "list", "data": list(map(_describe_model, names))})

    @router.get(
        "/v1/models/{name}", name="metadata", summary="Model", **s.name_model(describe(_MODEL))
    )
    async def show_model(request: Request) -> Response:
        """One model, if it is ready."""
        repository.find(name := request.path_params["name"])
        return respond_json(_describe_model(name))

    return router


def _describe_model(name: str) -> dict[str, Any]:
    """The clients require `created`, and no file says when its model was made."""
    return {"id": name, "object": "model", "created": 0, "owned_by": "ndserve"}
