"""What backward and explain make of a request, and how they write their answers."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ndserve.core.errors import InputError
from ndserve.core.explain_options import ExplainOptions
from ndserve.core.results import Explanation, Prediction
from ndserve.core.source import Array
from ndserve.runtime.engine import Engine
from ndserve.server.access import Headers
from ndserve.server.context import Answer, Exchange, Plan
from ndserve.server.endpoints.bodies import INLINE_BYTES, read_call, read_inputs
from ndserve.server.endpoints.queries import ArraysQuery, ExplainQuery
from ndserve.tasks.inputs import shapes_as_sent
from ndserve.wire.codecs import (
    JSON,
    BackwardBody,
    Call,
    Codec,
    ExplainBody,
    check_listed,
    for_accept,
    prefers_png,
)

# An explanation holds this many times its inputs: the sums, a point of the path and its gradient.
_INPUT_COPIES = 6
# For each pixel of a picture, while a heat map is drawn on it.
_PIXEL_BYTES = 12


async def backward(exchange: Exchange, body: bytes, headers: Headers, query: ArraysQuery) -> Plan:
    engine = exchange.engine
    call, codec, is_quick = await read_call(exchange, body, headers, BackwardBody)
    if call.epsilons is None:
        raise InputError('got no epsilons; expected {"inputs": ..., "epsilons": {output: NDArray}}')
    if call.outputs is not None or call.state is not None:
        raise InputError("backward takes neither outputs nor state; name gradients in wrt")
    inputs, _ = await read_inputs(exchange, call, headers)
    arguments = inputs, call.epsilons, call.wrt, call.batch_statistics
    request = await exchange.decode(is_quick, engine.backward_request, *arguments)
    request.answer_shapes = _as_sent(call, request.answer_shapes or {})
    codec = for_accept(headers.get(b"accept", b"").decode("latin-1"), codec)
    return Plan(request, partial(_gradients, engine, codec, query), INLINE_BYTES[codec])


async def explain(exchange: Exchange, body: bytes, headers: Headers, query: ExplainQuery) -> Answer:
    """It takes several runs, and the work between them is done off the event loop."""
    from ndserve.tasks.explain.explainer import Explainer
    from ndserve.tasks.explain.heat_maps import painter

    engine, accept = exchange.engine, headers.get(b"accept", b"").decode("latin-1")
    call, codec, _ = await read_call(exchange, body, headers, ExplainBody)
    del body
    question = _question(call, query)
    inputs, frames = await read_inputs(exchange, call, headers)
    pictures = call.inputs if isinstance(call.inputs, list) else []
    arrays = inputs.values() if isinstance(inputs, dict) else [inputs]
    held = sum(map(len, pictures)) + _INPUT_COPIES * 4 * sum(array.size for array in arrays)
    exchange.hold(held)
    explainer = await exchange.decode(False, Explainer, engine, inputs, question, frames)
    write = partial(_attributions, engine, for_accept(accept, codec), query, call)
    if prefers_png(accept):
        write = partial(_drawn, painter(engine.card, inputs, pictures, frames, engine.limits))
        held += sum(int(_PIXEL_BYTES * frame.width * frame.height) for frame in frames)
        exchange.hold(held)

    step = await exchange.decode(False, explainer.advance, None)
    while not isinstance(step, Explanation):
        prediction = await exchange.run(step)
        exchange.hold(held + sum(array.nbytes for array in prediction.values()))
        step = await exchange.decode(False, explainer.advance, prediction)
    answer = await exchange.decode(False, write, step)
    exchange.conclude()
    return answer


def _question(call: Call, query: ExplainQuery) -> ExplainOptions:
    if call.outputs is not None or call.state is not None:
        raise InputError("explain takes neither outputs nor state; name one output with ?output=")
    if call.baseline is not None and query.baseline is not None:
        raise InputError("got a baseline in both the query and the body; expected one")
    options = {name: getattr(query, name) for name in ExplainOptions.__dataclass_fields__}
    if call.baseline is not None:
        options["baseline"] = call.baseline
    return ExplainOptions(**options)


def _as_sent(call: Call, shapes: Mapping[str, Any]) -> dict[str, Any]:
    return dict(shapes) if isinstance(call.inputs, list) else shapes_as_sent(call.inputs, shapes)


def _tensors(
    engine: Engine, codec: Codec, query: ArraysQuery, arrays: Mapping[str, Array]
) -> dict[str, Any]:
    as_base64 = query.encoding == "base64"
    if codec is JSON and not as_base64:
        check_listed(arrays.values(), engine.limits, "ask for msgpack or ?encoding=base64")
    return codec.tensors(arrays, as_base64=as_base64)


def _gradients(engine: Engine, codec: Codec, query: ArraysQuery, found: Prediction) -> Answer:
    gradients = _tensors(engine, codec, query, found)
    answer = {"model": engine.name, "version": engine.version, "gradients": gradients}
    return Answer(codec.dumps(answer), codec.media_type)


def _attributions(
    engine: Engine, codec: Codec, query: ArraysQuery, call: Call, found: Explanation
) -> Answer:
    shapes = _as_sent(call, {name: array.shape for name, array in found.items()})
    arrays = {name: found[name].reshape(shape) for name, shape in shapes.items()}
    answer = {"model": engine.name, "version": engine.version, **found.summary()}
    answer["attributions"] = _tensors(engine, codec, query, arrays)
    if found.shares:
        answer["shares"] = _tensors(engine, codec, query, found.shares)
    return Answer(codec.dumps(answer), codec.media_type)


def _drawn(paint: Callable[[Explanation], bytes], found: Explanation) -> Answer:
    # As ASCII, with any control character in a label escaped.
    summary = json.dumps(json.loads(JSON.dumps(found.summary())), separators=(",", ":"))
    return Answer(paint(found), "image/png", ((b"x-explanation", summary.encode()),))
