"""The routes for load testing: a body for any tool to send, and a test of this server."""

import asyncio
import math
from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta

from ndserve.core.card import TensorSpec
from ndserve.core.errors import Forbidden, InputError
from ndserve.runtime.engine import Engine
from ndserve.server.access import Access
from ndserve.server.endpoints import schemas
from ndserve.server.endpoints.queries import VersionQuery, parse_query
from ndserve.server.endpoints.schemas import INTEGER, TEXT, ModelName, by_name, list_of, record
from ndserve.server.http.load_generator import LoadGenerator
from ndserve.server.pipeline import read_body
from ndserve.server.repository.host import Service
from ndserve.wire.codecs import JSON, Codec, for_accept
from ndserve.wire.synthetic import check_examples, made_up_inputs, predict_body

# More values than this are base64 in JSON, since writing them as text holds the GIL.
_MOST_LISTED = 1 << 16
_LARGEST_BODY = 1 << 12
_LONGEST_SECONDS, _MOST_CONNECTIONS, _MOST_LEVELS = 60, 256, 10
_EXPECTED = (
    f'expected {{"duration": seconds, "concurrency": [1, 4, 16]}}, with up to {_MOST_LEVELS} '
    f"levels of up to {_MOST_CONNECTIONS} connections, and {_LONGEST_SECONDS} s in all"
)

_Level = Annotated[int, Meta(ge=1, le=_MOST_CONNECTIONS)]


class _Order(msgspec.Struct, forbid_unknown_fields=True):
    duration: Annotated[
        float, Meta(ge=0.1, le=_LONGEST_SECONDS, description="Seconds at each level")
    ] = 2
    concurrency: Annotated[
        _Level | Annotated[tuple[_Level, ...], Meta(min_length=1, max_length=_MOST_LEVELS)],
        Meta(description="Connections, or a list of levels to run in turn"),
    ] = (1, 2, 4, 8, 16, 32)

    @property
    def levels(self) -> tuple[int, ...]:
        return (self.concurrency,) if isinstance(self.concurrency, int) else self.concurrency


_NUMBER = {"type": "number"}
_LATENCY = record(dict.fromkeys("mean min p50 p75 p90 p95 p99 p999 max".split(), _NUMBER))
_FIGURES = {
    "throughput": _NUMBER | {"description": "Successes a second"},
    "failed": INTEGER,
    "latency_ms": _LATENCY | {"type": ["object", "null"], "description": "Of the successes"},
}
_STEP = _FIGURES | {
    "concurrency": INTEGER,
    "rate": {"type": "null"},
    "seconds": _NUMBER,
    "succeeded": INTEGER,
    "failures": by_name(INTEGER) | {"description": "By HTTP status, `timeout` or `connection`"},
    "warning": {"type": ["string", "null"], "description": "If the generator was the bottleneck"},
    "timeline": list_of(record({"second": _NUMBER} | _FIGURES)),
}
_RESULT = record({"model": TEXT, "version": TEXT, "request": TEXT, "steps": list_of(record(_STEP))})


def load_routes(service: Service, access: Access, generator: LoadGenerator | None) -> APIRouter:
    router = APIRouter(prefix="/models")
    limits = replace(service.limits, max_body_bytes=_LARGEST_BODY)
    [order_schema] = msgspec.json.schema_components([_Order])[1].values()

    def engine_for(name: str, request: Request) -> Engine:
        query = parse_query(request.scope["query_string"], VersionQuery)
        return service.repository.scheduler(name, query.version).engine

    @router.get(
        "/{name}/sample",
        name="metadata",
        summary="Sample",
        operation_id="sample",
        tags=["models"],
        **schemas.operation(schemas.SAMPLE, VersionQuery),
    )
    async def sample(name: ModelName, request: Request) -> Response:
        """A valid body for predict, with made-up values in the example shapes."""
        specs = engine_for(name, request).card.signature.required_inputs
        codec = for_accept(request.headers.get("accept", ""), JSON)
        values = sum(math.prod(spec.example_shape or ()) for spec in specs)
        as_base64 = values > _MOST_LISTED or 2 * values > limits.max_list_values
        body = await asyncio.to_thread(_sample, specs, codec, as_base64)
        return Response(body, media_type=codec.media_type)

    described = schemas.admin(_RESULT, order_schema["properties"], VersionQuery)
    described["responses"] |= schemas.NO_RESULT

    @router.post("/{name}/load-test", tags=["admin"], **described)
    async def load_test(name: ModelName, request: Request) -> Response:
        """Send the sample to this server from each number of connections. Needs --load-test."""
        access.check_admin(dict(request.scope["headers"]))
        if generator is None:
            raise Forbidden("load tests are off; start the server with `ndserve serve --load-test`")
        declared = request.headers.get("content-length", "0").encode("latin-1")
        order = _order(await read_body(request.receive, declared, limits))
        engine, departure = engine_for(name, request), partial(_departure, request)
        check_examples(engine.card.signature.required_inputs)
        answer = await generator.run(name, engine.version, order.duration, order.levels, departure)
        return Response(answer, media_type=JSON.media_type)

    return router


# So that callers who are slow to read a large sample all hold the same bytes.
@lru_cache(2)
def _sample(specs: tuple[TensorSpec, ...], codec: Codec, as_base64: bool) -> bytes:
    return predict_body(made_up_inputs(specs), codec, as_base64=as_base64)


def _order(body: bytes) -> _Order:
    try:
        order = msgspec.json.decode(body.strip() or b"{}", type=_Order)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body: {str(error)[:300]}; {_EXPECTED}") from None
    if (seconds := order.duration * len(order.levels)) > _LONGEST_SECONDS:
        raise InputError(f"{len(order.levels)} levels would take {seconds:g} s; {_EXPECTED}")
    return order


async def _departure(request: Request) -> None:
    """Once the body has been read, the only message left is the one that ends the connection."""
    await request.receive()
