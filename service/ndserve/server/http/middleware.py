"""Leads each HTTP request to the pipeline, or else through the same key check to FastAPI."""

import re

from starlette._utils import get_route_path
from starlette.types import ASGIApp, Receive, Scope, Send

from ndserve.core.errors import Unauthorized
from ndserve.server.endpoints.native import NATIVE
from ndserve.server.endpoints.registry import find_target
from ndserve.server.http.transport import HttpTransport
from ndserve.server.pipeline import Pipeline

# These are the probes, and the pages, which a browser has to load before it can send a key.
_PUBLIC = re.compile(
    r"/v2/health/(live|ready)|/(docs)?|/openapi\.json|/(console|static-offline-docs)/[\w.-]+"
)
# A route with one of these names has it as its label in the metrics.
_LABELS = {*NATIVE, *"infer metadata index health metrics repository stats".split()}


class HttpMiddleware:
    def __init__(self, app: ASGIApp, pipeline: Pipeline) -> None:
        self._app, self._pipeline = app, pipeline

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pipeline, is_http = self._pipeline, scope["type"] == "http"
        target = is_http and scope["method"] == "POST" and find_target(get_route_path(scope))
        if not is_http or (target and pipeline.tracer and self._has_key(scope)):
            # FastAPI names a span after its route, so with tracing the route calls the pipeline.
            await self._app(scope, receive, send)
        elif target:
            # FastAPI's routing costs more than a small model's whole run.
            await HttpTransport(pipeline, scope, receive, send).serve(target)
        else:
            await self._route(scope, receive, HttpTransport(pipeline, scope, receive, send))

    def _has_key(self, scope: Scope) -> bool:
        """No request gets into FastAPI unchecked. One without a key is the pipeline's to refuse."""
        try:
            self._pipeline.access.check("caller", dict(scope["headers"]))
        except Unauthorized:
            return False
        return True

    async def _route(self, scope: Scope, receive: Receive, transport: HttpTransport) -> None:
        if scope["method"] == "HEAD":
            # FastAPI routes no HEAD. The HTTP server keeps its own scope, and so drops the body.
            scope = {**scope, "method": "GET"}
        with self._pipeline.track(transport):
            is_public = _PUBLIC.fullmatch(get_route_path(scope))
            self._pipeline.access.check("public" if is_public else "caller", transport.headers)
            try:
                await self._app(scope, receive, transport.send_message)
            finally:
                label = getattr(scope.get("route"), "name", "")
                transport.route = label if label in _LABELS else "other"
                transport.model = scope.get("path_params", {}).get("name", "")
        if transport.error:
            await transport.send_error(transport.error)


def bypass_fastapi(app: ASGIApp, pipeline: Pipeline) -> ASGIApp:
    """For an app with no middleware but ours, let a task's requests skip FastAPI's own too."""

    async def choose(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "POST" and (target := find_target(scope["path"])):
            await HttpTransport(pipeline, scope, receive, send).serve(target)
        else:
            await app(scope, receive, send)

    return choose
