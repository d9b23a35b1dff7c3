"""The routes for load testing: a body for any tool to send, and a test of this server."""

import asyncio
import math
from dataclasses import replace
from functools import lru_cache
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
from ndserve.server.endpoints.schemas import ERROR, INTEGER, TEXT, by_name, list_of, record
from ndserve.server.http.load_generator import LoadGenerator
from ndserve.server.http.transport import read_json
from ndserve.server.repository.host import ModelHost
from ndserve.tasks.rerank import find_relevance
from ndserve.wire.codecs import JSON, Codec, choose_codec
from ndserve.wire.synthetic import (
    SAMPLE_QUERY,
    SAMPLE_TEXTS,
    check_examples,
    encode_inputs,
    synthesize_inputs,
    synthesize_texts,
)

# More values than this are base64 in JSON, since writing them as text holds the GIL.
_MOST_LISTED = 1 << 16
_LARGEST_BODY = 1 << 12
_SHORTEST_SECONDS, _LONGEST_SECONDS, _MOST_CONNECTIONS, _MOST_LEVELS = 0.1, 60, 256, 10
_EXPECTED = (
    f'expected {{"duration": seconds, "concurrency": [1, 4, 16]}}, with up to {_MOST_LEVELS} '
    f"levels of up to {_MOST_CONNECTIONS} connections, and {_LONGEST_SECONDS} s in all"
)

# These bounds only describe the route. `_Plan.check` applies them, in words for the console's user.
_Seconds = Annotated[
    float, Meta(extra_json_schema={"minimum": _SHORTEST_SECONDS, "maximum": _LONGEST_SECONDS})
]
_Level = Annotated[int, Meta(extra_json_schema={"minimum": 1, "maximum": _MOST_CONNECTIONS})]
_Levels = Annotated[
    tuple[_Level, ...], Meta(extra_json_schema={"minItems": 1, "maxItems": _MOST_LEVELS})
]


class _Plan(msgspec.Struct, forbid_unknown_fields=True):
    duration: Annotated[_Seconds, Meta(description="Seconds at each level")] = 2
    concurrency: Annotated[
        _Level | _Levels, Meta(description="Connections, or a list of levels to run in turn")
    ] = (1, 2, 4, 8, 16, 32)

    @property
    def levels(self) -> tuple[int, ...]:
        return (self.concurrency,) if isinstance(self.concurrency, int) else self.concurrency

    def check(self) -> None:
        count = len(self.levels)
        for given, least, most, unit in (
            (count, 1, _MOST_LEVELS, "levels"),
            *((level, 1, _MOST_CONNECTIONS, "connections") for level in self.levels),
            (self.duration, _SHORTEST_SECONDS, _LONGEST_SECONDS, "seconds for each level"),
        ):
            if not least <= given <= most:
                raise InputError(f"a load test takes from {least} to {most} {unit}, not {given}")
        if (seconds := self.duration * count) > _LONGEST_SECONDS:
            raise InputError(
                f"{count} levels would take {seconds:g} s, "
                f"and a load test may take {_LONGEST_SECONDS} s in all"
            )


_ROWS = TEXT, list_of(TEXT), {"type": "object"}
_SAMPLE = {"anyOf": [by_name(schemas.OUTPUT), *map(list_of, _ROWS)]}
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
_NO_RESULT = {
    409: ERROR | {"description": "Another load test is running"},
    503: ERROR | {"description": "The model is loading or has failed, or the server is stopping"},
    504: ERROR | {"description": "The test did not end in time"},
}


def make_load_routes(host: ModelHost, access: Access, generator: LoadGenerator | None) -> APIRouter:
    router = APIRouter(prefix="/models")
    limits = replace(host.limits, max_body_bytes=_LARGEST_BODY)
    [plan_schema] = msgspec.json.schema_components([_Plan])[1].values()

    async def find_engine(request: Request) -> Engine:
        name = request.path_params["name"]
        query = parse_query(request.scope["query_string"], VersionQuery)
        return await host.find_engine(name, query.version)

    sample_types = schemas.as_both_codecs(record({"inputs": _SAMPLE}))

    @router.get(
        "/{name}/sample",
        name="metadata",
        summary="Sample",
        operation_id="sample",
        tags=["models"],
        **schemas.name_model(schemas.operation(sample_types, VersionQuery)),
    )
    async def sample(request: Request) -> Response:
        """A valid body for predict: made-up texts, a record, or arrays in the example shapes."""
        card = (await find_engine(request)).card
        codec = choose_codec(request.headers.get("accept", ""), JSON)
        if card.main_input.kind == "text":
            known = card.text.words.examples if card.text and card.text.words else ()
            texts = synthesize_texts(min(SAMPLE_TEXTS, limits.max_texts, limits.max_rows), known)
            rows = [(SAMPLE_QUERY, x) for x in texts] if find_relevance(card) else texts
            return Response(codec.dumps({"inputs": rows}), media_type=codec.media_type)
        if (table := card.table) and table.example and not table.named_by_graph:
            return Response(codec.dumps({"inputs": [table.example]}), media_type=codec.media_type)
        specs = card.signature.required_inputs
        values = sum(math.prod(spec.example_shape or ()) for spec in specs)
        as_base64 = values > _MOST_LISTED or 2 * values > limits.max_list_values
        body = await asyncio.to_thread(_encode_sample, specs, codec, as_base64)
        return Response(body, media_type=codec.media_type)

    described = schemas.admin(_RESULT, plan_schema["properties"], VersionQuery)
    described["responses"] |= _NO_RESULT

    @router.post("/{name}/load-test", tags=["admin"], **schemas.name_model(described))
    async def load_test(request: Request) -> Response:
        """Send the sample to this server from each number of connections. Needs --load-test."""
        access.check("admin", dict(request.scope["headers"]))
        if generator is None:
            raise Forbidden("load tests are off; start the server with `ndserve serve --load-test`")
        plan = await read_json(request, _Plan, limits, _EXPECTED)
        plan.check()
        engine = await find_engine(request)
        if engine.card.main_input.kind != "text":
            check_examples(engine.card.signature.required_inputs)
        # Once the body has been read, the only message left is the one that ends the connection.
        answer = await generator.run(
            engine.name, engine.version, plan.duration, plan.levels, request.receive
        )
        return Response(answer, media_type=JSON.media_type)

    return router


# With this cache, callers who are slow to read a large sample all hold the same bytes.
@lru_cache(2)
def _encode_sample(specs: tuple[TensorSpec, ...], codec: Codec, as_base64: bool) -> bytes:
    return encode_inputs(synthesize_inputs(specs), codec, as_base64=as_base64)
