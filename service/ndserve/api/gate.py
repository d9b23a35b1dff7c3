"""What every request passes: an id, the key, and afterwards the metrics and the log."""

import asyncio
import itertools
import logging
import re
import secrets
import time

from starlette._utils import get_route_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ndserve.api.access import Access
from ndserve.api.failures import failure
from ndserve.api.inference import Inference
from ndserve.errors import Abandoned, NdserveError, Unavailable
from ndserve.serving.service import Service

# Where the HTTP server puts its own reason for having closed a request's connection.
REFUSAL = "ndserve.refusal"

_PREDICT = re.compile(r"/models/([^/]+)/predict")
# The probes, and the documentation, which a browser has to load before it can send a key.
_NO_KEY = re.compile(r"/v2/health/(live|ready)|/docs|/openapi\.json|/static-offline-docs/[\w.-]+")
_CALLERS_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_ROUTES = frozenset(("predict", "detect", "metadata", "index", "health", "metrics", "repository"))
_LOGGED_PER_SECOND = 20

log = logging.getLogger("ndserve.requests")


class Gate:
    """ASGI middleware.

    With `shortcut`, it calls the handler of `predict` itself, since FastAPI's routing costs more
    than a small model's whole run.
    """

    def __init__(
        self,
        app: ASGIApp,
        service: Service,
        access: Access,
        shortcut: Inference | None,
        access_log: bool,
    ) -> None:
        self._app = app
        self._service = service
        self._access = access
        self._shortcut = shortcut
        self._access_log = access_log
        self._id_format, self._counter = secrets.token_hex(6).encode() + b"-%x", itertools.count()
        self._second, self._logged = 0, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, headers, path = time.perf_counter(), dict(scope["headers"]), get_route_path(scope)
        request_id = headers.get(b"x-request-id")
        if request_id is None or not _CALLERS_ID.fullmatch(request_id):
            request_id = self._id_format % next(self._counter)
        status = 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            await send(message)

        predict = _PREDICT.fullmatch(path) if scope["method"] == "POST" else None
        error = None
        try:
            if self._access.needs_key and not _NO_KEY.fullmatch(path):
                self._access.check_caller(headers)
            if predict and self._shortcut:
                await self._shortcut.predict(predict[1], scope, receive, send_with_id)
            else:
                await self._app(scope, receive, send_with_id)
        except (Exception, asyncio.CancelledError) as raised:
            error = self._explained(raised, scope, request_id)
            if not status:
                await failure(error)(scope, receive, send_with_id)

        route, name = ("predict", predict[1]) if predict else _route_of(scope)
        model = name if name in self._service.repository else ""
        seconds = time.perf_counter() - began
        self._service.metrics.count_request(route, model, status, seconds)
        if error:
            self._service.metrics.count_error(model, error.reason)
        if self._access_log or (error and self._may_log()):
            _log(scope, request_id, model, status, seconds, error)

    def _explained(self, error: BaseException, scope: Scope, request_id: bytes) -> NdserveError:
        if isinstance(error, asyncio.CancelledError):
            if not self._service.stopping.is_set():
                raise error
            return Unavailable("the server stopped before this request was answered")
        if isinstance(error, Abandoned):
            refusal: NdserveError = scope.get(REFUSAL, error)
            return refusal
        if isinstance(error, NdserveError):
            # The traceback's frames hold the request's body, and through `error` one another.
            error.__context__ = None
            return error.with_traceback(None)
        fields = {"request_id": request_id.decode()}
        log.error("internal error", exc_info=error, extra={"fields": fields})
        return NdserveError("an internal error; the server's log has the details")

    def _may_log(self) -> bool:
        """A flood of refusals must not fill the disk. The metrics count them all."""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._logged = second, 0
        self._logged += 1
        return self._logged <= _LOGGED_PER_SECOND


def _route_of(scope: Scope) -> tuple[str, str]:
    """The route's label, and the model that it names."""
    route = getattr(scope.get("route"), "name", "")
    return route if route in _ROUTES else "other", scope.get("path_params", {}).get("name", "")


def _log(
    scope: Scope, request_id: bytes, model: str, status: int, took: float, error: Exception | None
) -> None:
    fields = {
        "request_id": request_id.decode(),
        "client": (scope.get("client") or [None])[0],
        "method": scope["method"],
        "path": scope["path"][:200],
        "model": model or None,
        "status": status,
        "seconds": round(took, 6),
        "error": error and str(error),
    }
    log.log(logging.WARNING if error else logging.INFO, "request", extra={"fields": fields})
