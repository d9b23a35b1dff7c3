"""The admin routes: the model repository extension of the Open Inference Protocol."""

import msgspec
from fastapi import APIRouter, Depends, Request, Response

from ndserve.server.access import Access
from ndserve.server.endpoints import schemas, v2_repository
from ndserve.server.http.routes import respond_json
from ndserve.server.http.transport import read_json
from ndserve.server.repository.host import ModelHost
from ndserve.server.repository.lifecycle import Action

_STATES = sorted({*v2_repository.STATES.values()})
_TEXTS = dict.fromkeys(["name", "version", "reason"], schemas.TEXT)
_INDEX = schemas.list_of(schemas.record(_TEXTS | {"state": {"enum": _STATES}}))


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    ready: bool = False
    parameters: dict[str, msgspec.Raw] = {}


def make_admin_routes(host: ModelHost, access: Access) -> APIRouter:
    async def admit(request: Request) -> None:
        access.check("admin", dict(request.scope["headers"]))

    router = APIRouter(prefix="/v2/repository", tags=["admin"], dependencies=[Depends(admit)])
    limits = v2_repository.narrow_limits(host.limits)

    async def read(request: Request) -> _Body:
        body = await read_json(request, _Body, limits, "expected none, or {}")
        v2_repository.check_parameters(body.parameters)
        return body

    async def apply(request: Request, name: str, action: Action) -> Response:
        await read(request)
        await v2_repository.apply_command(host, name, action)
        return respond_json({})

    @router.post(
        "/index",
        name="repository",
        summary="Index",
        **schemas.admin(_INDEX, {"ready": {"type": "boolean"}}),
    )
    async def index(request: Request) -> Response:
        """Every version, loaded or only on disk. `{"ready": true}` lists those that serve."""
        only_ready = (await read(request)).ready
        return respond_json(await v2_repository.list_versions(host, only_ready=only_ready))

    described = schemas.name_model(schemas.admin())

    @router.post("/models/{name}/load", name="repository", summary="Load", **described)
    async def load(request: Request) -> Response:
        """Load what is new or changed on disk. If that fails, what served before still does."""
        return await apply(request, request.path_params["name"], "load")

    @router.post("/models/{name}/unload", name="repository", summary="Unload", **described)
    async def unload(request: Request) -> Response:
        """Unload every version until the next load. Requests that were let in still finish."""
        return await apply(request, request.path_params["name"], "unload")

    return router
