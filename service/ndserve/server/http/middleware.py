"""What every HTTP request passes: an id, the key, and afterwards the ledger."""

import asyncio
import re
import time
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from fastapi import Request, Response
from starlette._utils import get_route_path
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ndserve.core.errors import Abandoned, InputError, NdserveError, Unavailable, quoted
from ndserve.server.access import Access
from ndserve.server.pipeline import Inference
from ndserve.server.repository.host import Service
from ndserve.server.request_log import Ledger
from ndserve.wire.codecs import JSON

# Where the HTTP server puts its own reason for having closed a request's connection.
REFUSAL = "ndserve.refusal"
REQUEST_ID = "ndserve.request_id"

_HOT = re.compile(
    r"/models/([^/]+)/(predict|detect)|/v2/models/([^/]+)(?:/versions/([^/]+))?/infer"
)
# The probes, and the pages, which a browser has to load before it can send a key.
_NO_KEY = re.compile(
    r"/v2/health/(live|ready)|/(docs)?|/openapi\.json|/(console|static-offline-docs)/[\w.-]+"
)
_ROUTES = frozenset(
    "predict detect explain backward infer metadata index health metrics repository stats".split()
)


class Gate:
    """ASGI middleware.

    With `shortcut`, it calls the handler of `predict`, `detect` and `infer` itself, since FastAPI's
    routing costs more than a small model's whole run, or than a refusal.
    """

    def __init__(
        self,
        app: ASGIApp,
        service: Service,
        access: Access,
        shortcut: Inference | None,
        ledger: Ledger,
    ) -> None:
        self._app = app
        self._service = service
        self._access = access
        self._shortcut = shortcut
        self._ledger = ledger

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, headers, path = time.perf_counter(), dict(scope["headers"]), get_route_path(scope)
        request_id = scope[REQUEST_ID] = self._ledger.request_id(headers.get(b"x-request-id"))
        status = 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        hot = hot_route(path) if scope["method"] == "POST" else None
        error, details = None, partial(_details, scope, request_id)
        if scope["method"] == "HEAD":
            # FastAPI routes no HEAD. The HTTP server keeps its own scope, and so drops the body.
            scope = {**scope, "method": "GET"}
        try:
            if self._access.needs_key and not _NO_KEY.fullmatch(path):
                self._access.check_caller(headers)
            if hot and self._shortcut:
                await self._shortcut.answer(*hot, scope, receive, send_with_id)
            else:
                await self._app(scope, receive, send_with_id)
        except (Exception, asyncio.CancelledError) as raised:
            error = self._explained(raised, scope, request_id)
            if not status:
                await failure(error)(scope, receive, send_with_id)

        route, name = hot[:2] if hot else _route_of(scope)
        self._ledger.record(route, name, status, time.perf_counter() - began, error, details)

    def _explained(self, error: BaseException, scope: Scope, request_id: bytes) -> NdserveError:
        if isinstance(error, asyncio.CancelledError):
            if not self._service.stopping.is_set():
                raise error
            return Unavailable("the server stopped before this request was answered")
        if isinstance(error, Abandoned):
            error = scope.get(REFUSAL, error)
        return self._ledger.explained(error, request_id)


def in_front(app: ASGIApp, gate: Gate) -> ASGIApp:
    """For an app with no middleware but its own gate: the hot routes skip FastAPI whole."""

    async def choose(scope: Scope, receive: Receive, send: Send) -> None:
        is_hot = scope["method"] == "POST" and hot_route(scope["path"])
        await (gate if is_hot else app)(scope, receive, send)

    return choose


@lru_cache(64)
def hot_route(path: str) -> tuple[str, str, str | None] | None:
    """The route, the model and the version in a path of `predict`, `detect` or `infer`."""
    if found := _HOT.fullmatch(path):
        return (found[2], found[1], None) if found[1] else ("infer", found[3], found[4])
    return None


def _route_of(scope: Scope) -> tuple[str, str]:
    """The route's label, and the model that it names."""
    route = getattr(scope.get("route"), "name", "")
    return route if route in _ROUTES else "other", scope.get("path_params", {}).get("name", "")


def _details(scope: Scope, request_id: bytes) -> dict[str, Any]:
    return {
        "request_id": request_id.decode(),
        "client": (scope.get("client") or [None])[0],
        "method": scope["method"],
        "path": scope["path"][:200],
    }


_HEADERS: dict[int, Mapping[str, str]] = {
    401: {"WWW-Authenticate": "Bearer"},
    503: {"Retry-After": "1"},
}


class _NoRoute(InputError):
    reason = "not_found"

    def __init__(self, request: Request, error: HTTPException) -> None:
        path = quoted(request.scope["path"])
        super().__init__(f"{error.detail}: {request.method} {path}; /docs lists the routes")
        self.status, self.headers = error.status_code, error.headers or {}


async def raise_as_ours(request: Request, error: Exception) -> Response:
    """Takes the place of FastAPI's handler, whose answer has another form."""
    raise _NoRoute(request, error) if isinstance(error, HTTPException) else error


def failure(error: NdserveError) -> Response:
    headers = error.headers if isinstance(error, _NoRoute) else _HEADERS.get(error.status)
    text = str(error).encode(errors="backslashreplace").decode()
    return Response(JSON.dumps({"error": text}), error.status, headers, JSON.media_type)
