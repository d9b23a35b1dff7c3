"""One HTTP request, over ASGI, as the pipeline sees it."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from fastapi import Request
from fastapi import Response as HttpResponse
from msgspec.structs import replace
from starlette._utils import get_route_path
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from ndserve.core.errors import Abandoned, InputError, NdserveError, SlowClient, quoted
from ndserve.core.limits import Limits
from ndserve.server.endpoints.endpoint import LARGE_RESPONSE, Response
from ndserve.server.endpoints.native import CURL_HINT, CURL_TYPE
from ndserve.server.endpoints.queries import Query, parse_query
from ndserve.server.endpoints.registry import Target, describe_error
from ndserve.server.pipeline import Hold, Pipeline, Reserve, Transport
from ndserve.wire.codecs import JSON

_T = TypeVar("_T")

# The connection puts its own reason for having closed under this key of the scope.
REFUSAL = "ndserve.refusal"
REQUEST_ID = "ndserve.request_id"
# Under this key it offers a function that ends it at once.
ABORT = "ndserve.abort"
_PIECE_BYTES = 1 << 20

_ERROR_HEADERS: dict[int, Mapping[str, str]] = {
    401: {"WWW-Authenticate": "Bearer"},
    503: {"Retry-After": "1"},
}


class HttpTransport(Transport):
    route = "other"
    # A body that names the model is read before the model is found, and waits here.
    _body: bytes | None = None

    def __init__(self, pipeline: Pipeline, scope: Scope, receive: Receive, send: Send) -> None:
        self._pipeline, self._scope, self._receive, self._send = pipeline, scope, receive, send
        self.headers = dict(scope["headers"])
        self.request_id = scope[REQUEST_ID] = pipeline.log.choose_id(self.headers)
        self.content_encoding = self.headers.get(b"content-encoding", b"").decode("latin-1")

    async def serve(self, target: Target) -> None:
        self.route, self.model, self._version = target.endpoint.route, target.model, target.version
        await self._pipeline.handle(self, target.endpoint)
        if self.error:
            await self.send_error(self.error)

    async def read_query(self, query_type: type[Query]) -> Query:
        query: Query = parse_query(self._scope["query_string"], query_type)
        if not self.model:
            self.model, self._body = await self._pipeline.receive_with_name(self)
        return replace(query, version=self._version) if self._version else query

    async def receive(self, reserve: Reserve) -> bytes:
        if (body := self._body) is not None:
            self._body = None
            reserve(len(body))
            return body
        declared = self.headers.get(b"content-length", b"0")
        return await read_body(self._receive, declared, self._pipeline.limits, reserve)

    async def wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def send(self, response: Response, hold: Hold) -> None:
        body, media_type, more = response
        head = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(body))]
        await self.send_message(
            {"type": "http.response.start", "status": 200, "headers": [*head, *more]}
        )
        if len(body) >= LARGE_RESPONSE:
            await self._send_large(body, hold)
        else:
            await self._send({"type": "http.response.body", "body": body})

    async def _send_large(self, body: bytes, hold: Hold) -> None:
        """The server holds each piece back until its buffer has drained, which shows progress."""
        try:
            async with hold(len(body)) as answer:
                for start in range(0, len(body), _PIECE_BYTES):
                    piece = body[start : start + _PIECE_BYTES]
                    await self._send(
                        {"type": "http.response.body", "body": piece, "more_body": True}
                    )
                    answer.sent = start
                await self._send({"type": "http.response.body", "body": b""})
        except SlowClient:
            if abort := self._scope.get(ABORT):
                abort()
                await self.wait_for_disconnect()
            raise

    async def send_error(self, error: NdserveError) -> None:
        if not self.status:
            response = make_error_response(error, get_route_path(self._scope))
            await response(self._scope, self._receive, self.send_message)

    async def send_message(self, message: Message) -> None:
        if not self.status:
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.request_id)]
        await self._send(message)

    def describe(self) -> dict[str, Any]:
        scope = self._scope
        return describe_request(
            self.request_id, scope.get("client"), scope["method"], scope["path"]
        )

    def annotate(self, error: Exception) -> Exception:
        if isinstance(error, Abandoned):
            refusal: Exception = self._scope.get(REFUSAL, error)
            return refusal
        is_from_curl = self.headers.get(b"content-type") == CURL_TYPE.encode()
        if is_from_curl and "picture is damaged" in str(error) and isinstance(error, InputError):
            error.args = (f"{error}{CURL_HINT}",)
        return error


def describe_request(request_id: bytes, client: Any, method: str, path: str) -> dict[str, Any]:
    who = {"request_id": request_id.decode(), "client": client and client[0]}
    return who | {"method": method, "path": path[:200]}


async def read_body(
    receive: Receive, declared: bytes, limits: Limits, reserve: Reserve | None = None
) -> bytes:
    """`declared` is the Content-Length. `reserve` is told the size so far, and may refuse it."""
    if not declared.isdigit():
        raise InputError(f"Content-Length is {quoted(declared)}; expected a number")
    chunks, size, known = [], 0, int(declared[:30])
    while known <= limits.max_body_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Abandoned("the connection closed before the body ended")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        known = max(known, size)
        if known <= limits.max_body_bytes:
            if reserve:
                reserve(size)
            if not message.get("more_body", False):
                return b"".join(chunks)
    raise limits.refuse("max_body_bytes", f"the body has at least {known} bytes")


class _NoRoute(InputError):
    reason = "not_found"

    def __init__(self, request: Request, error: HTTPException) -> None:
        path = quoted(request.scope["path"])
        super().__init__(f"{error.detail}: {request.method} {path}; /docs lists the routes")
        self.status, self.headers = error.status_code, error.headers or {}


async def raise_as_ours(request: Request, error: Exception) -> HttpResponse:
    """This takes the place of FastAPI's handler, whose answer has another form."""
    raise _NoRoute(request, error) if isinstance(error, HTTPException) else error


def make_error_response(error: NdserveError, path: str = "") -> HttpResponse:
    headers = error.headers if isinstance(error, _NoRoute) else _ERROR_HEADERS.get(error.status)
    return HttpResponse(
        JSON.dumps(describe_error(path, error)), error.status, headers, JSON.media_type
    )


async def read_json(request: Request, kind: type[_T], limits: Limits, expected: str) -> _T:
    """Read the small body of an admin route. No body is the same as `{}`."""
    declared = request.headers.get("content-length", "0").encode("latin-1")
    body = await read_body(request.receive, declared, limits)
    try:
        return msgspec.json.decode(body.strip() or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body: {str(error)[:300]}; {expected}") from None
