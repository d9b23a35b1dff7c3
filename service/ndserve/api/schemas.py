"""The OpenAPI descriptions of the bodies, which the routes read and write as bytes."""

from typing import Any

Schema = dict[str, Any]


def _object(required: Schema, optional: Schema | None = None) -> Schema:
    return {"type": "object", "required": [*required], "properties": required | (optional or {})}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _by_name(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


_TEXT, _NUMBER, _INTEGER = ({"type": kind} for kind in ("string", "number", "integer"))
_MAYBE_TEXT = {"type": ["string", "null"]}
_SHAPE = _list(_INTEGER)

_NDARRAY = _object(
    {
        "dtype": _TEXT | {"description": "A NumPy name such as float32; FLOAT and FP32 work too"},
        "shape": _SHAPE,
        "data": {
            "description": "C order. In msgpack: little-endian bytes. In JSON: those bytes in "
            "base64, or a flat or nested list with null for a value that is not finite",
            "type": ["string", "array", "number", "boolean"],
        },
    }
)
_STATE = {"type": "object", "description": "{} starts a sequence; the returned map continues it"}
_TENSOR = {
    "name": _TEXT,
    "dtype": _TEXT,
    "shape": _SHAPE,
    "example_shape": {"type": ["array", "null"]},
}
_STATUS = {"state": {"enum": ["loading", "ready", "failed"]}, "error": _MAYBE_TEXT}

_REQUEST = {
    "anyOf": [
        _object({"inputs": _by_name(_NDARRAY)}, {"outputs": _list(_TEXT), "state": _STATE}),
        _NDARRAY,
    ]
}
_EXAMPLE = {"inputs": {"input": {"dtype": "float32", "shape": [1, 784], "data": [0] * 784}}}

INDEX = _object(
    {
        "models": _list(
            _object(
                {
                    "name": _TEXT,
                    **_STATUS,
                    "versions": _list(_object({"version": _TEXT, **_STATUS})),
                }
            )
        )
    }
)
METADATA = _object(
    {
        "name": _TEXT,
        "version": _TEXT,
        "device": {"enum": ["cpu", "cuda"]},
        "inputs": _list(_object(_TENSOR | {"optional": {"type": "boolean"}})),
        "outputs": _list(_object(_TENSOR)),
    }
)
PREDICTION = _object(
    {"model": _TEXT, "version": _TEXT, "outputs": _by_name(_NDARRAY)}, {"state": _STATE}
)
_DETECTION = {
    "label": _TEXT,
    "class": _INTEGER,
    "confidence": _NUMBER,
    "probability": _NUMBER,
    "box": _list(_NUMBER) | {"description": "x1, y1, x2, y2 in pixels"},
}
DETECTIONS = _object(
    {"model": _TEXT, "version": _TEXT, "detections": _list(_list(_object(_DETECTION)))}
)

_QUERY = {
    "version": _TEXT | {"description": "By default, the highest that loaded"},
    "encoding": {"enum": ["list", "base64"], "description": "Of the data in a JSON answer"},
    "threshold": _NUMBER | {"default": 0.5, "minimum": 0, "maximum": 1},
    "iou": _NUMBER
    | {"default": 0.4, "minimum": 0, "maximum": 1, "description": "0 keeps every box"},
}


def operation(answer: Schema, query: tuple[str, ...] = (), *, takes_body: bool = False) -> Schema:
    """The arguments that describe a route to FastAPI."""
    error = {"content": {"application/json": {"schema": _object({"error": _TEXT})}}}
    extra: Schema = {"parameters": [{"name": k, "in": "query", "schema": _QUERY[k]} for k in query]}
    if takes_body:
        picture = {"schema": {"type": "string", "format": "binary"}}
        content: Schema = _in_both_formats(_REQUEST) | {"image/jpeg": picture, "image/png": picture}
        content["application/json"]["example"] = _EXAMPLE
        extra["requestBody"] = {"required": True, "content": content}
    responses = {
        200: {"content": _in_both_formats(answer)},
        "4XX": error | {"description": "The request is wrong, and the error says how"},
        503: error | {"description": "The model is loading, has failed or is overloaded"},
    }
    return {"responses": responses, "openapi_extra": extra}


def _in_both_formats(schema: Schema) -> Schema:
    return {kind: {"schema": schema} for kind in ("application/json", "application/msgpack")}
