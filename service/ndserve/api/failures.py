"""Every failure as an answer of the form {"error": "..."}."""

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ndserve.errors import NdserveError, Unavailable, quoted
from ndserve.wire.codecs import JSON

_CLIENT_LEFT = 499


def install_handlers(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        if not isinstance(error, HTTPException):
            return failure(error)
        message = (
            f"{error.detail}: {request.method} {quoted(request.url.path)}; /docs lists the routes"
        )
        return _response(error.status_code, message, dict(error.headers or {}))

    for kind in (NdserveError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)


def failure(error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return _response(_CLIENT_LEFT, "the connection closed before the body ended", {})
    if not isinstance(error, NdserveError):
        return _response(500, "an internal error; the server's log has the details", {})
    headers = {"Retry-After": "1"} if isinstance(error, Unavailable) else {}
    return _response(error.status, str(error), headers)


def _response(status: int, message: str, headers: dict[str, str]) -> Response:
    text = message.encode(errors="backslashreplace").decode()
    return Response(JSON.dumps({"error": text}), status, headers, JSON.media_type)
