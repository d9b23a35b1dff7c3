"""The one path from a request's bytes to its answer, for predict and for detect."""

import asyncio
import codecs as text_codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from ndserve.errors import InputError, TooLarge, UnsupportedMedia, quoted, unknown
from ndserve.runtime.engine import Engine, Prediction
from ndserve.runtime.requests import Request
from ndserve.serving.repository import Repository
from ndserve.vision.images import is_picture
from ndserve.vision.yolo import Detection
from ndserve.wire import codecs
from ndserve.wire.codecs import JSON, MSGPACK, Call, Codec

_T = TypeVar("_T")

# Beyond these sizes, decoding or encoding takes long enough to leave the event loop.
_INLINE_BYTES = {JSON: 1 << 16, MSGPACK: 1 << 22}

PREDICT_OPTIONS = ("version", "encoding")
DETECT_OPTIONS = ("version", "threshold", "iou")


@dataclass(slots=True)
class Answer:
    body: bytes
    media_type: str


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
    def __init__(self, repository: Repository, max_body_bytes: int) -> None:
        self._repository = repository
        self._max_body_bytes = max_body_bytes

    async def predict(self, name: str, scope: Scope, receive: Receive) -> Answer:
        options = _options(scope["query_string"], PREDICT_OPTIONS)
        encoding = options.get("encoding", "list")
        if encoding not in ("list", "base64"):
            raise InputError(unknown("encoding", encoding, ("list", "base64")))
        scheduler = self._repository.scheduler(name, options.get("version"))
        received, engine = await self._receive(scope, receive), scheduler.engine
        request = await _call(received.is_quick, _predict_request, engine, received)
        prediction = await scheduler.submit(request)
        codec = received.answer_codec
        small = sum([array.nbytes for array in prediction.values()]) <= _INLINE_BYTES[codec]
        body = await _call(small, _encoded, engine, prediction, codec, encoding == "base64")
        return Answer(body, codec.media_type)

    async def detect(self, name: str, scope: Scope, receive: Receive) -> Answer:
        options = _options(scope["query_string"], DETECT_OPTIONS)
        threshold, iou = _number(options, "threshold", 0.5), _number(options, "iou", 0.4)
        scheduler = self._repository.scheduler(name, options.get("version"))
        received, engine = await self._receive(scope, receive), scheduler.engine

        def prepare() -> tuple[Request, Callable[[Prediction], list[list[Detection]]]]:
            inputs = (
                received.codec.decode(received.body).inputs if received.codec else received.body
            )
            return engine.detection(inputs, threshold, iou)

        request, decode = await _call(received.is_quick, prepare)
        images = await asyncio.to_thread(decode, await scheduler.submit(request))
        detections = [[as_json(box) for box in boxes] for boxes in images]
        answer = {"model": engine.name, "version": engine.version, "detections": detections}
        return Answer(received.answer_codec.dumps(answer), received.answer_codec.media_type)

    async def _receive(self, scope: Scope, receive: Receive) -> _Received:
        headers = dict(scope["headers"])
        self._check_size(int(headers.get(b"content-length", 0)))
        if (compression := headers.get(b"content-encoding", b"identity")) != b"identity":
            raise UnsupportedMedia(f"got Content-Encoding {quoted(compression)}; expected none")
        chunks, size, more = [], 0, True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message.get("body", b""))
            size, more = size + len(chunks[-1]), message.get("more_body", False)
            self._check_size(size)
        body = b"".join(chunks)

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

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise TooLarge(
                f"the body has at least {size} bytes; the limit is {self._max_body_bytes}"
            )


def as_json(detection: Detection) -> dict[str, Any]:
    return {
        "label": detection.label,
        "class": detection.class_index,
        "confidence": detection.confidence,
        "probability": detection.probability,
        "box": detection.box,
    }


async def _call(inline: bool, function: Callable[..., _T], *arguments: Any) -> _T:
    return function(*arguments) if inline else await asyncio.to_thread(function, *arguments)


def _predict_request(engine: Engine, received: _Received) -> Request:
    codec, body = received.codec, received.body
    call = codec.decode(body) if codec else Call(engine.picture(body)[0])
    return engine.request(call.inputs, call.outputs, call.state)


def _encoded(engine: Engine, prediction: Prediction, codec: Codec, as_base64: bool) -> bytes:
    outputs = codec.tensors(prediction, as_base64=as_base64)
    answer = {"model": engine.name, "version": engine.version, "outputs": outputs}
    if prediction.state is not None:
        answer["state"] = codec.tensors(prediction.state, as_base64=as_base64)
    return codec.dumps(answer)


@lru_cache(256)
def _options(query: bytes, known: tuple[str, ...]) -> Mapping[str, str]:
    options = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True))
    for key in options:
        if key not in known:
            raise InputError(unknown("query parameter", key, known))
    return options


def _number(options: Mapping[str, str], key: str, default: float) -> float:
    try:
        return float(options.get(key, default))
    except ValueError:
        raise InputError(
            f"{key} is {quoted(options[key])}; expected a number from 0 to 1"
        ) from None
