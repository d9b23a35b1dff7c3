"""Every failure as an answer of the form {"error": "..."}."""

from collections.abc import Mapping

from fastapi import Request, Response
from starlette.exceptions import HTTPException

from ndserve.errors import InputError, NdserveError, quoted
from ndserve.wire.codecs import JSON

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
