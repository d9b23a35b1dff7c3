"""What predict and detect make of a request, and how they write their answers."""

from collections.abc import Callable, Sequence
from functools import partial

from ndserve.core.errors import InputError
from ndserve.processing.boxes.yolo_v2 import Detection, as_json
from ndserve.processing.classes import labelled_classes
from ndserve.runtime.engine import Engine, Prediction
from ndserve.runtime.requests import RunRequest
from ndserve.server.access import Headers
from ndserve.server.context import Answer, Exchange, Plan
from ndserve.server.endpoints.bodies import INLINE_BYTES, read_call, read_inputs
from ndserve.server.endpoints.queries import DetectQuery, PredictQuery
from ndserve.wire.codecs import JSON, Call, Codec, check_listed, for_accept, prefers_png

_Boxes = Callable[[Prediction], list[list[Detection]]]
_Painter = Callable[[Sequence[Detection]], bytes]

# Naming a class costs as much as writing a hundred numbers.
_INLINE_CLASSES = 1 << 10


async def predict(exchange: Exchange, body: bytes, headers: Headers, query: PredictQuery) -> Plan:
    engine = exchange.engine
    call, codec, is_quick = await read_call(exchange, body, headers)
    inputs, _ = await read_inputs(exchange, call, headers)
    request = await exchange.decode(is_quick, engine.request, inputs, call.outputs, call.state)
    codec = for_accept(headers.get(b"accept", b"").decode("latin-1"), codec)
    inline_bytes = _INLINE_CLASSES if query.top else INLINE_BYTES[codec]
    return Plan(request, partial(_outputs, engine, codec, query), inline_bytes)


async def detect(exchange: Exchange, body: bytes, headers: Headers, query: DetectQuery) -> Plan:
    engine, accept = exchange.engine, headers.get(b"accept", b"").decode("latin-1")
    call, codec, is_quick = await read_call(exchange, body, headers)
    if call.outputs is not None or call.state is not None:
        raise InputError("detect takes neither outputs nor state; use predict")
    inputs, frames = await read_inputs(exchange, call, headers)
    arguments = inputs, query.threshold, query.iou, frames
    request, boxes = await exchange.decode(is_quick or bool(frames), engine.detection, *arguments)
    if prefers_png(accept):
        return Plan(request, partial(_drawn, _painter(engine, call, request), boxes), 0)
    return Plan(request, partial(_detections, engine, for_accept(accept, codec), boxes), 0)


def _outputs(engine: Engine, codec: Codec, query: PredictQuery, prediction: Prediction) -> Answer:
    as_base64 = query.encoding == "base64"
    if codec is JSON and not as_base64:
        arrays = [*prediction.values(), *(prediction.state or {}).values()]
        check_listed(arrays, engine.limits, "ask for msgpack or ?encoding=base64")
    outputs = codec.tensors(prediction, as_base64=as_base64)
    answer = {"model": engine.name, "version": engine.version, "outputs": outputs}
    if prediction.state is not None:
        answer["state"] = codec.tensors(prediction.state, as_base64=as_base64)
    if query.top:
        answer["top"] = labelled_classes(prediction, query.top, engine.card)
    return Answer(codec.dumps(answer), codec.media_type)


def _detections(engine: Engine, codec: Codec, boxes: _Boxes, prediction: Prediction) -> Answer:
    detections = [[as_json(box) for box in image] for image in boxes(prediction)]
    answer = {"model": engine.name, "version": engine.version, "detections": detections}
    return Answer(codec.dumps(answer), codec.media_type)


def _painter(engine: Engine, call: Call, request: RunRequest) -> _Painter:
    from ndserve.processing.pictures import drawing

    if request.rows != 1:
        raise InputError(f"got {request.rows} images; a PNG answer shows one")
    if engine.card.image is None:
        raise InputError(f"an array cannot be drawn, since {engine.card.image_refusal}")
    if isinstance(call.inputs, list):
        picture, background = call.inputs[0], engine.card.image.background
        return lambda found: drawing.draw_boxes(picture, found, engine.limits, background)
    array = request.feeds[engine.card.signature.inputs[0].name]
    return partial(drawing.draw_boxes_on_array, array, engine.card.image)


def _drawn(paint: _Painter, boxes: _Boxes, prediction: Prediction) -> Answer:
    return Answer(paint(boxes(prediction)[0]), "image/png")
