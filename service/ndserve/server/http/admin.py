"""The admin routes: the model repository extension of the Open Inference Protocol."""

import asyncio
from dataclasses import replace
from typing import Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response

from ndserve.core.errors import InputError, ModelError, listed, quoted
from ndserve.server.access import Access
from ndserve.server.endpoints import schemas
from ndserve.server.http.routes import respond_json
from ndserve.server.http.transport import read_json
from ndserve.server.repository.host import ModelHost
from ndserve.server.repository.lifecycle import Action
from ndserve.server.repository.reports import ModelReport, merge_reports

_LARGEST_BODY = 1 << 16
_STATES = {"ready": "READY", "loading": "LOADING", "failed": "UNAVAILABLE"}
_TEXTS = dict.fromkeys(["name", "version", "reason"], schemas.TEXT)
_INDEX = schemas.list_of(schemas.record(_TEXTS | {"state": {"enum": list(_STATES.values())}}))


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    ready: bool = False
    parameters: dict[str, msgspec.Raw] = {}


def make_admin_routes(host: ModelHost, access: Access) -> APIRouter:
    async def admit(request: Request) -> None:
        access.check("admin", dict(request.scope["headers"]))

    router = APIRouter(prefix="/v2/repository", tags=["admin"], dependencies=[Depends(admit)])
    limits = replace(host.limits, max_body_bytes=_LARGEST_BODY)

    async def read(request: Request) -> _Body:
        body = await read_json(request, _Body, limits, "expected none, or {}")
        # No model has dependents here, so that flag, which Triton's client always sends, is moot.
        if others := body.parameters.keys() - {"unload_dependents"}:
            raise InputError(
                f"got the parameters {listed(sorted(others))}; models and their settings cannot "
                "be uploaded, so put them in the repository's folder"
            )
        return body

    async def apply(request: Request, name: str, action: Action) -> Response:
        await read(request)
        try:
            problem = await host.apply_command(name, action)
        except ModelError as error:
            problem = str(error)
        if problem:
            raise InputError(f"cannot {action} {quoted(name)}: {problem}")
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
        rows = {
            (row["name"], row["version"]): row
            for model in merge_reports(host.read_reports())
            for row in _list_rows(model)
        }
        try:
            on_disk = await asyncio.to_thread(host.lifecycle.on_disk)
        except ModelError:
            on_disk = {}
        for name, entry in on_disk.items():
            for files in entry.versions:
                unseen = _make_row(name, files.version, "UNAVAILABLE", "not loaded")
                rows.setdefault((name, files.version), unseen)
        kept = [row for row in rows.values() if row["state"] == "READY" or not only_ready]
        return respond_json(kept)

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


def _list_rows(model: ModelReport) -> list[dict[str, Any]]:
    return [
        _make_row(model.name, v.version, _STATES[v.state], v.error or "") for v in model.versions
    ]


def _make_row(name: str, version: str, state: str, reason: str) -> dict[str, Any]:
    return {"name": name, "version": version, "state": state, "reason": reason}
