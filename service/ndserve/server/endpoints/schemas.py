"""The parts of the OpenAPI descriptions of bodies, which the routes read and write as bytes.

The examples are for the example models. Ones made from the models that are served would show
those to anyone, since this page needs no key.
"""

from typing import Any

from ndserve.server.endpoints.queries import VersionQuery, describe_query
from ndserve.wire.ndarray import DTYPES, MOST_AXES

Schema = dict[str, Any]


def record(required: Schema, optional: Schema | None = None) -> Schema:
    return {"type": "object", "required": [*required], "properties": required | (optional or {})}


def list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def by_name(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def as_json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


def as_both_codecs(schema: Schema) -> Schema:
    return as_json(schema) | {"application/msgpack": {"schema": schema}}


TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
BOOLEAN = {"type": "boolean"}
# No example model takes text, so the examples name those of the manual.
TEXT_MODEL, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
BYTES = {"type": "string", "format": "binary"}
SHAPE = list_of(INTEGER)
# A stroke down the middle of 28 by 28 pixels.
DIGIT = [int(4 <= row < 24 and 13 <= column < 16) for row in range(28) for column in range(28)]

MAYBE_TEXT, MAYBE_NUMBER = {"type": ["string", "null"]}, {"type": ["number", "null"]}
PNG = {"image/png": {"schema": BYTES}}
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
NDARRAY = record(_NDARRAY_FIELDS) | _CLOSED
ARRAYS = {"anyOf": [by_name({"anyOf": [_LISTS, NDARRAY]}), _LISTS, NDARRAY]}
_STRING = TEXT | {"description": "A text, or a picture in base64, as a data URL or as bytes"}
_STRINGS = [
    _STRING,
    list_of(_STRING),
    list_of(MAYBE_TEXT),
    list_of(list_of(TEXT)) | {"description": "Pairs of texts"},
]
_STRING_ARRAY = record({"dtype": {"const": "str"}, "shape": SHAPE, "data": {"anyOf": _STRINGS}})
_SENT = [_LISTS, NDARRAY, *_STRINGS, _STRING_ARRAY]
_NUMBER = {"type": ["number", "boolean", "null"]}
_RECORDS = list_of({"type": "object"}) | {"description": "Records, with null for a gap"}
_INPUTS = {"anyOf": [by_name({"anyOf": [*_SENT, _NUMBER]}), *_SENT, _RECORDS]}
_GRID = {"columns": list_of(TEXT), "inputs": {"anyOf": [list_of({"type": "array"}), NDARRAY]}}
_STRING_OUTPUT = record({"dtype": {"const": "str"}, "shape": SHAPE, "data": list_of(TEXT)})
OUTPUT = {"anyOf": [NDARRAY, _STRING_OUTPUT]}


def describe_answer(required: Schema, optional: Schema | None = None) -> Schema:
    optional = (optional or {}) | {
        "truncated": SHAPE | {"description": "The rows that were cut"},
        "filtered": SHAPE | {"description": "The rows that a DataVec filter dropped"},
    }
    return as_both_codecs(record({"model": TEXT, "version": TEXT} | required, optional))


def describe_bodies(options: Schema, example: Schema) -> Schema:
    """Describe every form in which a task takes its inputs."""
    forms = [record(keys, options) for keys in ({"inputs": _INPUTS}, _NDARRAY_FIELDS, _GRID)]
    content = as_both_codecs({"anyOf": [*(form | _CLOSED for form in forms), _LISTS, _RECORDS]})
    content["application/json"]["example"] = example
    files = record({"files": list_of(BYTES) | {"description": "Pictures, under any name"}})
    pictures = "jpeg png webp heic avif tiff gif bmp".split()
    kinds = ["application/x-npy", *(f"image/{name}" for name in pictures)]
    content |= {kind: {"schema": BYTES} for kind in kinds}
    content |= {kind: {"schema": TEXT} for kind in ("text/plain", "text/csv")}
    return content | {"multipart/form-data": {"schema": files}}


ERROR = {"content": as_json(record({"error": TEXT}))}
_WRONG = ERROR | {"description": "The request is wrong, and the error says how"}
_KEY: list[Schema] = [{"key": []}, {}]


def describe_path(name: str, example: str) -> Schema:
    return {"name": name, "in": "path", "required": True, "schema": TEXT, "example": example}


def name_model(described: Schema, example: str = "digits", *others: Schema) -> Schema:
    """Add the path's `name`. As a route's argument, it would cost each start 30 ms in pydantic."""
    extra = described["openapi_extra"]
    parameters = [describe_path("name", example), *others, *extra["parameters"]]
    return described | {"openapi_extra": extra | {"parameters": parameters}}


def operation(
    answers: Schema,
    query: type[VersionQuery] | None = None,
    bodies: Schema | None = None,
    error: Schema | None = None,
) -> Schema:
    """The arguments that describe a route to FastAPI. Answers and bodies are by media type."""
    extra: Schema = {"parameters": describe_query(query) if query else [], "security": _KEY}
    failure = {"content": as_json(error)} if error else ERROR
    responses = {
        200: {"content": answers},
        "4XX": _WRONG | failure,
        503: failure | {"description": "The model is loading, has failed or is overloaded"},
    }
    if bodies:
        extra["requestBody"] = {"required": True, "content": bodies}
        responses[504] = failure | {"description": "The deadline passed"}
    return {"responses": responses, "openapi_extra": extra}


def admin(
    answer: Schema | None = None,
    options: Schema | None = None,
    query: type[VersionQuery] | None = None,
) -> Schema:
    responses = {200: {"content": as_json(answer or record({}))}, "4XX": _WRONG}
    body = {"requestBody": {"content": as_json(record({}, options) | _CLOSED)}} if options else {}
    extra = {"parameters": describe_query(query) if query else [], "security": _KEY}
    return {"responses": responses, "openapi_extra": extra | body}
