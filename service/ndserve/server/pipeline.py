"""The one path over HTTP from a request's bytes to its answer. A route brings only its planner."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from opentelemetry.trace import Tracer
from starlette.types import Receive, Scope, Send

from ndserve.core.errors import Abandoned, InputError, quoted
from ndserve.core.limits import Limits
from ndserve.server.access import Headers
from ndserve.server.context import Answer, Exchange, Plan
from ndserve.server.endpoints import gradients, infer, native
from ndserve.server.endpoints.queries import (
    ArraysQuery,
    DetectQuery,
    ExplainQuery,
    PredictQuery,
    Query,
    parse_query,
)
from ndserve.server.repository.host import Service
from ndserve.wire.compression import decompress

Planner = Callable[[Exchange, bytes, Headers, Any], Coroutine[Any, Any, Plan]]

ROUTES: dict[str, tuple[type[Query], Planner]] = {
    "predict": (PredictQuery, native.predict),
    "detect": (DetectQuery, native.detect),
    "backward": (ArraysQuery, gradients.backward),
    "infer": (Query, infer.rest),
}
# An explanation makes its own runs, and so gives an answer in place of a plan.
_ALL_ROUTES: dict[str, tuple[type[Query], Callable[..., Awaitable[Plan | Answer]]]] = {
    **ROUTES,
    "explain": (ExplainQuery, gradients.explain),
}
# An answer of this size may sit in a buffer for as long as its caller takes to read it.
LARGE_ANSWER = 1 << 18


class Inference:
    def __init__(self, service: Service, tracer: Tracer | None) -> None:
        self._repository = service.repository
        self._tracer = tracer

    async def answer(
        self, route: str, name: str, version: str | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        kind, planner = _ALL_ROUTES[route]
        query, headers = parse_query(scope["query_string"], kind), dict(scope["headers"])
        scheduler = self._repository.scheduler(name, version or query.version)
        departure = partial(_disconnection, receive)
        with Exchange(scheduler, query.timeout, departure, self._tracer) as exchange:
            # Nothing here names the body, so that it is freed once it has been decoded.
            plan = await planner(exchange, await _body(exchange, headers, receive), headers, query)
            body, media_type, more = await exchange.fulfil(plan) if isinstance(plan, Plan) else plan
            head = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": 200, "headers": [*head, *more]})
            if len(body) >= LARGE_ANSWER:
                exchange.hold_answer(len(body))
                await send({"type": "http.response.body", "body": body, "more_body": True})
                # The server holds this last part back until its buffer has drained.
                body = b""
            await send({"type": "http.response.body", "body": body})


async def read_body(
    receive: Receive, declared: bytes, limits: Limits, hold: Callable[[int], object] = int
) -> bytes:
    """`declared` is the Content-Length. `hold` is told the size so far, and may refuse it."""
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
            hold(size)
            if not message.get("more_body", False):
                return b"".join(chunks)
    raise limits.exceeded("max_body_bytes", f"the body has at least {known} bytes")


async def _body(exchange: Exchange, headers: Headers, receive: Receive) -> bytes:
    limits = exchange.engine.limits
    body = await read_body(receive, headers.get(b"content-length", b"0"), limits, exchange.hold)
    exchange.join_queue()
    if encoding := headers.get(b"content-encoding"):
        body = await exchange.decode(False, decompress, body, encoding.decode("latin-1"), limits)
        exchange.hold(len(body))
    return body


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
