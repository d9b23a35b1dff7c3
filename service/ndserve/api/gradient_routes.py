"""The routes that run a network backwards."""

from fastapi import APIRouter, Request, Response

from ndserve.api import schemas
from ndserve.api.access import Access
from ndserve.api.inference import Inference
from ndserve.api.queries import ArraysQuery, ExplainQuery
from ndserve.api.routes import Delegated
from ndserve.api.schemas import ModelName, operation
from ndserve.errors import Forbidden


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
