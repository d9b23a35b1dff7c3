"""The OpenAPI descriptions of the bodies, which the routes read and write as bytes."""

from typing import Any

from fastapi import FastAPI

from ndserve.api.queries import VersionQuery, parameters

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
                    "versions": _list(
                        _object({"version": _TEXT, **_STATUS, "revision": _MAYBE_TEXT})
                    ),
                }
            )
        )
    }
)
METADATA = _object(
    {
        "name": _TEXT,
        "version": _TEXT,
        "device": _TEXT | {"examples": ["cpu", "cuda", "cuda:1"]},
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

REPOSITORY = _list(
    _object(
        {
            "name": _TEXT,
            "version": _TEXT,
            "state": {"enum": ["READY", "LOADING", "UNAVAILABLE"]},
            "reason": _TEXT,
        }
    )
)

_ERROR = {"content": {"application/json": {"schema": _object({"error": _TEXT})}}}
_WRONG = _ERROR | {"description": "The request is wrong, and the error says how"}
_KEY: list[Schema] = [{"key": []}, {}]


def operation(
    answer: Schema, query: type[VersionQuery] | None = None, *, takes_body: bool = False
) -> Schema:
    """The arguments that describe a route to FastAPI."""
    extra: Schema = {"parameters": parameters(query) if query else [], "security": _KEY}
    responses = {
        200: {"content": _in_both_formats(answer)},
        "4XX": _WRONG,
        503: _ERROR | {"description": "The model is loading, has failed or is overloaded"},
    }
    if takes_body:
        picture = {"schema": {"type": "string", "format": "binary"}}
        content: Schema = _in_both_formats(_REQUEST) | {"image/jpeg": picture, "image/png": picture}
        content["application/json"]["example"] = _EXAMPLE
        extra["requestBody"] = {"required": True, "content": content}
        responses[504] = _ERROR | {"description": "The deadline passed"}
    return {"responses": responses, "openapi_extra": extra}


def admin(answer: Schema | None = None) -> Schema:
    content = {"application/json": {"schema": answer or _object({})}}
    responses = {200: {"content": content}, "4XX": _WRONG}
    return {"responses": responses, "openapi_extra": {"security": _KEY}}


def declare_keys(app: FastAPI) -> None:
    """Keys are checked ahead of the routes, so FastAPI does not know of them."""
    generate = app.openapi

    def openapi() -> Schema:
        schema = generate()
        scheme = {"type": "http", "scheme": "bearer", "description": "If the server has keys"}
        schema.setdefault("components", {})["securitySchemes"] = {"key": scheme}
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _in_both_formats(schema: Schema) -> Schema:
    return {kind: {"schema": schema} for kind in ("application/json", "application/msgpack")}
