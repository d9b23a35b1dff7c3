"""The one path from a request's bytes to its answer, for predict and for detect."""

import codecs as text_codecs
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import Tracer
from starlette.types import Receive, Scope, Send

from ndserve.api.exchange import Exchange
from ndserve.api.queries import DetectQuery, PredictQuery, Query, parse_query
from ndserve.api.tracing import record_stages
from ndserve.errors import UnsupportedMedia, quoted
from ndserve.runtime.engine import Engine, Prediction
from ndserve.runtime.requests import Request
from ndserve.serving.service import Service
from ndserve.vision.images import is_picture
from ndserve.vision.yolo import Detection
from ndserve.wire import codecs
from ndserve.wire.codecs import JSON, MSGPACK, Call, Codec
from ndserve.wire.compression import decompress

# Beyond these sizes, decoding or encoding takes long enough to leave the event loop.
_INLINE_BYTES = {JSON: 1 << 16, MSGPACK: 1 << 22}

_Boxes = Callable[[Prediction], list[list[Detection]]]


@dataclass(slots=True)
class _Received:
    body: bytes
    # None for a picture.
    codec: Codec | None
    answer_codec: Codec

    @property
    def is_quick(self) -> bool:
        return self.codec is not None and len(self.body) <= _INLINE_BYTES[self.codec]


class Inference:
    def __init__(self, service: Service, tracer: Tracer | None) -> None:
        self._repository = service.repository
        self._deadline = service.limits.deadline_seconds
        self._tracer = tracer

    async def predict(self, name: str, scope: Scope, receive: Receive, send: Send) -> None:
        query = parse_query(scope["query_string"], PredictQuery)
        with self._exchange(name, query, receive) as exchange:
            scheduler, engine = exchange.scheduler, exchange.engine
            received = await _receive(exchange, scope)
            request = (
                _predict_request(engine, received)
                if received.is_quick
                else await exchange.in_thread(
                    scheduler.decoders, _predict_request, engine, received
                )
            )
            codec = received.answer_codec
            del received
            prediction = await exchange.run(request)
            answer = engine, prediction, codec, query.encoding == "base64"
            body = (
                _encoded(*answer)
                if sum([array.nbytes for array in prediction.values()]) <= _INLINE_BYTES[codec]
                else await exchange.in_thread(scheduler.encoder, _encoded, *answer)
            )
            await self._answer(exchange, body, codec, send)

    async def detect(self, name: str, scope: Scope, receive: Receive, send: Send) -> None:
        query = parse_query(scope["query_string"], DetectQuery)
        with self._exchange(name, query, receive) as exchange:
            scheduler, engine = exchange.scheduler, exchange.engine
            received = await _receive(exchange, scope)
            request, boxes = await exchange.in_thread(
                scheduler.decoders, _detect_request, engine, received, query
            )
            codec = received.answer_codec
            del received
            prediction = await exchange.run(request)
            body = await exchange.in_thread(
                scheduler.encoder, _detections, engine, boxes, prediction, codec
            )
            await self._answer(exchange, body, codec, send)

    def _exchange(self, name: str, query: Query, receive: Receive) -> Exchange:
        timeout = min(query.timeout or self._deadline, self._deadline)
        return Exchange(self._repository.scheduler(name, query.version), timeout, receive)

    async def _answer(self, exchange: Exchange, body: bytes, codec: Codec, send: Send) -> None:
        if self._tracer:
            record_stages(self._tracer, exchange)
        await exchange.answer(body, codec.media_type, send)


async def _receive(exchange: Exchange, scope: Scope) -> _Received:
    headers = dict(scope["headers"])
    body = await exchange.body(headers.get(b"content-length", b"0"))
    if encoding := headers.get(b"content-encoding"):
        arguments = body, encoding.decode("latin-1"), exchange.engine.limits
        body = await exchange.in_thread(exchange.scheduler.decoders, decompress, *arguments)
        exchange.hold(len(body))

    content_type = headers.get(b"content-type", b"").decode("latin-1")
    codec = codecs.for_content_type(content_type)
    if codec is None and not (content_type.lower().startswith("image/") or is_picture(body)):
        raise UnsupportedMedia(
            f"got Content-Type {quoted(content_type)}; expected application/json, "
            "application/msgpack, image/jpeg or image/png "
            "(with curl, add -H 'Content-Type: application/json')"
        )
    if codec is JSON:
        body = body.removeprefix(text_codecs.BOM_UTF8)
    accept = headers.get(b"accept", b"").decode("latin-1")
    return _Received(body, codec, codecs.for_accept(accept, codec or JSON))


def _predict_request(engine: Engine, received: _Received) -> Request:
    codec, body = received.codec, received.body
    call = codec.decode(body, engine.limits) if codec else Call(engine.picture(body)[0])
    return engine.request(call.inputs, call.outputs, call.state)


def _detect_request(
    engine: Engine, received: _Received, query: DetectQuery
) -> tuple[Request, _Boxes]:
    codec, body = received.codec, received.body
    inputs = codec.decode(body, engine.limits).inputs if codec else body
    return engine.detection(inputs, query.threshold, query.iou)


def _encoded(engine: Engine, prediction: Prediction, codec: Codec, as_base64: bool) -> bytes:
    outputs = codec.tensors(prediction, as_base64=as_base64)
    answer = {"model": engine.name, "version": engine.version, "outputs": outputs}
    if prediction.state is not None:
        answer["state"] = codec.tensors(prediction.state, as_base64=as_base64)
    return codec.dumps(answer)


def _detections(engine: Engine, boxes: _Boxes, prediction: Prediction, codec: Codec) -> bytes:
    detections = [[_as_json(box) for box in image] for image in boxes(prediction)]
    return codec.dumps({"model": engine.name, "version": engine.version, "detections": detections})


def _as_json(detection: Detection) -> dict[str, Any]:
    return {
        "label": detection.label,
        "class": detection.class_index,
        "confidence": detection.confidence,
        "probability": detection.probability,
        "box": detection.box,
    }
