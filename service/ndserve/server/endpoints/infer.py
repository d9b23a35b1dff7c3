"""What V2's infer makes of a request, and how it writes its answer over REST."""

import codecs
import zlib
from functools import partial

from ndserve.core.errors import InputError, quoted
from ndserve.runtime.engine import Engine, Prediction
from ndserve.runtime.requests import RunRequest
from ndserve.server.access import Headers
from ndserve.server.context import INLINE_BINARY, INLINE_TEXT, Answer, Exchange, Plan
from ndserve.server.endpoints.bodies import read_pictures
from ndserve.server.endpoints.queries import Query
from ndserve.wire import v2, v2_rest
from ndserve.wire.codecs import check_listed
from ndserve.wire.compression import WRAPPERS

_JSON_LENGTH = b"inference-header-content-length"


async def request_of(exchange: Exchange, question: v2.Question, is_quick: bool) -> RunRequest:
    call, engine = question.call, exchange.engine
    if question.timeout:
        exchange.shorten(question.timeout)
    inputs = call.inputs
    if isinstance(inputs, list):
        inputs, _ = await read_pictures(exchange, inputs)
    # The protocol has no place for the stamp but a tensor, which a caller may well leave out.
    state = call.state and {"version": engine.version} | call.state
    request = await exchange.decode(is_quick, engine.request, inputs, call.outputs, state)
    # The arrays live on in the request, and only for as long as it needs them.
    call.inputs = {}
    return request


def inline_bytes(question: v2.Question, *, binary: bool) -> int:
    if any("classification" in options for options in question.outputs.values()):
        return 0
    return INLINE_BINARY if binary else INLINE_TEXT


async def rest(exchange: Exchange, body: bytes, headers: Headers, _: Query) -> Plan:
    engine, declared = exchange.engine, headers.get(_JSON_LENGTH)
    if declared is None:
        body = body.removeprefix(codecs.BOM_UTF8)
    elif not declared.isdigit():
        raise InputError(f"{_JSON_LENGTH.decode()} is {quoted(declared)}; expected a number")
    length = len(body) if declared is None else int(declared[:30])
    is_quick = length <= INLINE_TEXT and len(body) <= INLINE_BINARY
    arguments = body, length, engine.card, engine.limits
    try:
        asked = await exchange.decode(is_quick, v2_rest.decode, *arguments)
    except InputError as error:
        if declared is None and b'"binary_data_size"' in body[:INLINE_TEXT]:
            raise InputError(
                "the body has binary tensors, so it needs the header "
                "Inference-Header-Content-Length, with the length of its JSON in bytes"
            ) from error
        raise
    request = await request_of(exchange, asked.question, is_quick)
    encoding = headers.get(b"accept-encoding", b"").decode("latin-1")
    inline = inline_bytes(asked.question, binary=asked.is_all_binary)
    return Plan(request, partial(_answer, engine, asked, encoding), inline)


def _answer(
    engine: Engine, asked: v2_rest.RestQuestion, encoding: str, prediction: Prediction
) -> Answer:
    outputs = v2.outputs_of(asked.question, prediction, prediction.state, engine.card)
    listed = (output.values for output in outputs if not asked.is_binary(output.name))
    check_listed(listed, engine.limits, "ask for binary data")
    body, length = v2_rest.encode(asked, engine.name, engine.version, outputs)
    headers = [] if length is None else [(_JSON_LENGTH, b"%d" % length)]
    # Triton's client names one encoding when it is told to, but Go and OkHttp do so unasked. So
    # binary tensors stay as they are: compressing them takes ten times as long and saves little.
    if encoding in WRAPPERS and length is None:
        body = zlib.compress(body, 1, WRAPPERS[encoding])
        headers.append((b"content-encoding", encoding.encode()))
    media_type = "application/json" if length is None else "application/octet-stream"
    return Answer(body, media_type, tuple(headers))
