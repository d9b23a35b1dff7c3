"""The OpenAPI descriptions of the bodies, which the routes read and write as bytes.

The examples are for the example models. Ones made from the models that are served would show
those to anyone, since this page needs no key.
"""

from typing import Annotated, Any

from fastapi import FastAPI, Path

from ndserve.server.endpoints.queries import VersionQuery, parameters
from ndserve.wire.ndarray import DTYPES, MOST_AXES

Schema = dict[str, Any]
ModelName = Annotated[str, Path(openapi_examples={"digits": {"value": "digits"}})]
DetectorName = Annotated[str, Path(openapi_examples={"shapes": {"value": "shapes"}})]


def record(required: Schema, optional: Schema | None = None) -> Schema:
    return {"type": "object", "required": [*required], "properties": required | (optional or {})}


def list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def by_name(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def as_json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


def negotiated(schema: Schema) -> Schema:
    return as_json(schema) | {"application/msgpack": {"schema": schema}}


TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
BYTES = {"type": "string", "format": "binary"}
SHAPE = list_of(INTEGER)
# A stroke down the middle of 28 by 28 pixels.
DIGIT = [int(4 <= row < 24 and 13 <= column < 16) for row in range(28) for column in range(28)]

_MAYBE_TEXT = {"type": ["string", "null"]}
_CLOSED = {"additionalProperties": False}
_LISTS = list_of({"type": ["array", "number", "boolean", "null"]}) | {
    "description": "Evenly nested lists of numbers, with null for NaN"
}
_NDARRAY_FIELDS = {
    "dtype": {"enum": list(DTYPES)},
    "shape": SHAPE | {"maxItems": MOST_AXES},
    "data": {
        "description": "C order. In msgpack: little-endian bytes. In JSON: those bytes in "
        "base64, or a flat or nested list with null for a value that is not finite",
        "type": ["string", "array", "number", "boolean", "null"],
    },
}
_NDARRAY = record(_NDARRAY_FIELDS) | _CLOSED
_ARRAYS = {"anyOf": [by_name({"anyOf": [_LISTS, _NDARRAY]}), _LISTS, _NDARRAY]}
_STATE = by_name({"anyOf": [TEXT, _NDARRAY]}) | {
    "description": "{} starts a sequence; the returned map continues it"
}
_TENSOR = {
    "name": TEXT,
    "dtype": TEXT,
    "shape": SHAPE,
    "example_shape": {"type": ["array", "null"]},
}
_STATUS = {"state": {"enum": ["loading", "ready", "failed"]}, "error": _MAYBE_TEXT}
_VERSION = record({"version": TEXT, **_STATUS, "revision": _MAYBE_TEXT})
_ANSWERED_BY = {"model": TEXT, "version": TEXT}
_CLASS = record({"label": TEXT, "class": INTEGER, "score": {"type": ["number", "null"]}})
_DETECTION = {
    "label": TEXT,
    "class": INTEGER,
    "confidence": {"type": ["number", "null"]},
    "probability": {"type": ["number", "null"]},
    "box": list_of({"type": ["number", "null"]}) | {"description": "x1, y1, x2, y2 in pixels"},
}


def _bodies(options: Schema, example: Schema) -> Schema:
    forms = [record({"inputs": _ARRAYS}, options), record(_NDARRAY_FIELDS, options)]
    content = negotiated({"anyOf": [*(form | _CLOSED for form in forms), _LISTS]})
    content["application/json"]["example"] = example
    files = record({"files": list_of(BYTES) | {"description": "Pictures, under any name"}})
    kinds = "application/x-npy image/jpeg image/png image/webp image/bmp".split()
    content |= {kind: {"schema": BYTES} for kind in kinds}
    return content | {"multipart/form-data": {"schema": files}}


# A bright square on a dark ground, in each of three channels.
_SQUARE = [[int(8 <= row < 24 and 8 <= column < 24) for column in range(32)] for row in range(32)]

PREDICT_BODIES = _bodies({"outputs": list_of(TEXT), "state": _STATE}, {"inputs": [DIGIT]})
DETECT_BODIES = _bodies({}, {"inputs": [[_SQUARE] * 3]})
EXPLAIN_BODIES = _bodies(
    {"baseline": {"anyOf": [*_ARRAYS["anyOf"], {"type": ["number", "null"]}]}}, {"inputs": [DIGIT]}
)
BACKWARD_BODIES = negotiated(
    record(
        {"inputs": _ARRAYS, "epsilons": _ARRAYS},
        {"wrt": list_of(TEXT), "batch_statistics": {"type": "boolean"}},
    )
)
BACKWARD_BODIES["application/json"]["example"] = {"inputs": [DIGIT], "epsilons": [[0, 1] + [0] * 8]}
GRADIENTS = negotiated(record(_ANSWERED_BY | {"gradients": by_name(_NDARRAY)}))
_NUMBER = {"type": ["number", "null"]}
_TARGET = record(
    {"output": TEXT, "index": SHAPE, "value": _NUMBER},
    {"label": TEXT, "rank": INTEGER, "box": _DETECTION["box"]},
)
_COMPLETENESS = record({"change": _NUMBER, "sum": _NUMBER, "error": _NUMBER, "steps": INTEGER})
EXPLANATION = negotiated(
    record(
        _ANSWERED_BY
        | {"method": TEXT, "targets": list_of(_TARGET), "attributions": by_name(_NDARRAY)}
        | {"score": {"enum": ["output", "log_odds"]}},
        {"shares": by_name(_NDARRAY), "layer": TEXT, "completeness": list_of(_COMPLETENESS)},
    )
) | {"image/png": {"schema": BYTES}}
PREDICTION = negotiated(
    record(
        _ANSWERED_BY | {"outputs": by_name(_NDARRAY)},
        {"state": _STATE, "top": by_name(list_of(list_of(_CLASS)))},
    )
)
SAMPLE = negotiated(record({"inputs": by_name(_NDARRAY)}))
DETECTIONS = negotiated(
    record(_ANSWERED_BY | {"detections": list_of(list_of(record(_DETECTION)))})
) | {"image/png": {"schema": BYTES}}
INDEX = record(
    {"models": list_of(record({"name": TEXT, **_STATUS, "versions": list_of(_VERSION)}))}
)
METADATA = record(
    {
        "name": TEXT,
        "version": TEXT,
        "device": TEXT | {"examples": ["cpu", "cuda", "cuda:1"]},
        "inputs": list_of(record(_TENSOR | {"optional": {"type": "boolean"}})),
        "outputs": list_of(
            record(_TENSOR | {"activation": {"enum": ["softmax", "sigmoid", "none", None]}})
        ),
    }
)
REPOSITORY = list_of(
    record(
        {
            "name": TEXT,
            "version": TEXT,
            "state": {"enum": ["READY", "LOADING", "UNAVAILABLE"]},
            "reason": TEXT,
        }
    )
)
READINESS: dict[int | str, Schema] = {
    200: {"content": as_json(record({"ready": {"const": True}}))},
    503: {
        "description": "Not ready",
        "content": as_json(record({"ready": {"const": False}, "error": TEXT})),
    },
}

_ERROR = {"content": as_json(record({"error": TEXT}))}
_WRONG = _ERROR | {"description": "The request is wrong, and the error says how"}
NO_RESULT = {
    409: _ERROR | {"description": "Another load test is running"},
    503: _ERROR | {"description": "The model is loading or has failed, or the server is stopping"},
    504: _ERROR | {"description": "The test did not end in time"},
}
_KEY: list[Schema] = [{"key": []}, {}]


def operation(
    answers: Schema, query: type[VersionQuery] | None = None, bodies: Schema | None = None
) -> Schema:
    """The arguments that describe a route to FastAPI. Answers and bodies are by media type."""
    extra: Schema = {"parameters": parameters(query) if query else [], "security": _KEY}
    responses = {
        200: {"content": answers},
        "4XX": _WRONG,
        503: _ERROR | {"description": "The model is loading, has failed or is overloaded"},
    }
    if bodies:
        extra["requestBody"] = {"required": True, "content": bodies}
        responses[504] = _ERROR | {"description": "The deadline passed"}
    return {"responses": responses, "openapi_extra": extra}


def admin(
    answer: Schema | None = None,
    options: Schema | None = None,
    query: type[VersionQuery] | None = None,
) -> Schema:
    responses = {200: {"content": as_json(answer or record({}))}, "4XX": _WRONG}
    body = {"requestBody": {"content": as_json(record({}, options) | _CLOSED)}} if options else {}
    extra = {"parameters": parameters(query) if query else [], "security": _KEY}
    return {"responses": responses, "openapi_extra": extra | body}


def declare_keys(app: FastAPI) -> None:
    """Keys are checked ahead of the routes, so FastAPI does not know of them."""
    generate = app.openapi

    def openapi() -> Schema:
        schema = generate()
        scheme = {"type": "http", "scheme": "bearer", "description": "If the server has keys"}
        schema.setdefault("components", {})["securitySchemes"] = {"key": scheme}
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
