"""The query parameters of each route, which also describe themselves to OpenAPI."""

from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar, cast
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct

from ndserve.core.errors import InputError, quoted, unknown
from ndserve.core.explain_options import (
    DEFAULT_STEPS,
    FEWEST_STEPS,
    INTEGRATED_GRADIENTS,
    METHODS,
    MOST_STEPS,
)


class VersionQuery(Struct, frozen=True):
    version: Annotated[str | None, Meta(description="By default, the highest that loaded")] = None


class Query(VersionQuery, frozen=True):
    timeout: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="Seconds, to shorten the server's deadline"),
    ] = None


class ArraysQuery(Query, frozen=True):
    encoding: Annotated[
        Literal["list", "base64"], Meta(description="Of the data in a JSON answer")
    ] = "list"


class PredictQuery(ArraysQuery, frozen=True):
    top: Annotated[
        Annotated[int, Meta(ge=1, le=2**31)] | None,
        Meta(description="Also name this many of the best classes"),
    ] = None


_Threshold = Annotated[float, Meta(ge=0, le=1, description="The least confidence")]
_Overlap = Annotated[float, Meta(ge=0, le=1, description="0 keeps every box")]


class DetectQuery(Query, frozen=True):
    threshold: _Threshold = 0.5
    iou: _Overlap = 0.4


class ExplainQuery(ArraysQuery, frozen=True):
    method: Annotated[
        str, Meta(description="How to explain", extra_json_schema={"enum": list(METHODS)})
    ] = INTEGRATED_GRADIENTS
    target: Annotated[
        str | None, Meta(description="A label, an index or box:K; by default, each row's best")
    ] = None
    output: Annotated[str | None, Meta(description="The output or layer that the target is in")] = (
        None
    )
    layer: Annotated[str | None, Meta(description="For grad_cam")] = None
    baseline: Annotated[float | None, Meta(description="The value of an empty input")] = None
    steps: Annotated[
        Annotated[int, Meta(ge=FEWEST_STEPS, le=MOST_STEPS)] | None,
        Meta(description=f"The most that integrated_gradients takes for a row; {DEFAULT_STEPS}"),
    ] = None
    threshold: _Threshold = 0.5
    iou: _Overlap = 0.4


_Q = TypeVar("_Q", bound=VersionQuery)

_EXPECTED = {
    "timeout": "a positive number of seconds",
    "encoding": "list or base64",
    "top": "a positive whole number",
    "threshold": "a number from 0 to 1",
    "iou": "a number from 0 to 1",
    "baseline": "a number; send arrays in the body",
    "steps": f"a whole number from {FEWEST_STEPS} to {MOST_STEPS}",
}
_NUMBERS = dict.fromkeys(["timeout", "threshold", "iou", "baseline"], float) | {
    "top": int,
    "steps": int,
}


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
