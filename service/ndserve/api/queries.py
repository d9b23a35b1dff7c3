"""The query parameters of each route, which also describe themselves to OpenAPI."""

from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar, cast
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct

from ndserve.errors import InputError, quoted, unknown


class VersionQuery(Struct, frozen=True):
    version: Annotated[str | None, Meta(description="By default, the highest that loaded")] = None


class Query(VersionQuery, frozen=True):
    timeout: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="Seconds, to shorten the server's deadline"),
    ] = None


class PredictQuery(Query, frozen=True):
    encoding: Annotated[
        Literal["list", "base64"], Meta(description="Of the data in a JSON answer")
    ] = "list"
    top: Annotated[
        Annotated[int, Meta(ge=1, le=2**31)] | None,
        Meta(description="Also name this many of the best classes"),
    ] = None


class DetectQuery(Query, frozen=True):
    threshold: Annotated[float, Meta(ge=0, le=1, description="The least confidence")] = 0.5
    iou: Annotated[float, Meta(ge=0, le=1, description="0 keeps every box")] = 0.4


_Q = TypeVar("_Q", bound=VersionQuery)

_EXPECTED = {
    "timeout": "a positive number of seconds",
    "encoding": "list or base64",
    "top": "a positive whole number",
    "threshold": "a number from 0 to 1",
    "iou": "a number from 0 to 1",
}
_NUMBERS = {"timeout": float, "threshold": float, "iou": float, "top": int}


def parse_query(text: bytes, kind: type[_Q]) -> _Q:
    return cast(_Q, _parsed(text, kind))


def parameters(kind: type[VersionQuery]) -> list[dict[str, Any]]:
    [schema] = msgspec.json.schema_components([kind])[1].values()
    return [
        {
            "name": name,
            "in": "query",
            "description": field.pop("description"),
            # A query has no null: such a parameter is left out.
            "schema": field["anyOf"][0] if "anyOf" in field else field,
        }
        for name, field in schema["properties"].items()
    ]


@lru_cache(256)
def _parsed(text: bytes, kind: type[VersionQuery]) -> VersionQuery:
    values: dict[str, str | float] = {}
    for key, value in parse_qsl(text.decode("latin-1"), keep_blank_values=True):
        if key not in kind.__struct_fields__:
            raise InputError(unknown("query parameter", key, kind.__struct_fields__))
        try:
            # `float` also reads ".5", which msgspec does not.
            values[key] = _NUMBERS[key](value) if key in _NUMBERS else value
            msgspec.convert(values, kind)
        except ValueError:
            raise InputError(f"{key} is {quoted(value)}; expected {_EXPECTED[key]}") from None
    return msgspec.convert(values, kind)
