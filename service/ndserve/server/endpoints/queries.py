"""Reads query parameters into a struct, which also describes them to OpenAPI."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct

from ndserve.core.errors import InputError, quoted, unknown

Readers = dict[str, tuple[Callable[[str], Any], str]]
Positive = Annotated[int, Meta(ge=1, le=2**31)]
POSITIVE = int, "a positive whole number"
Prompt = Annotated[str | None, Meta(description="One of the model's prompts, or empty for none")]


class VersionQuery(Struct, frozen=True):
    # Each parameter that can be wrong has a reader of its text, and words for what is expected.
    # `float` also reads ".5", which msgspec does not.
    readers: ClassVar[Readers] = {}

    version: Annotated[str | None, Meta(description="By default, the highest that loaded")] = None


class Query(VersionQuery, frozen=True):
    readers: ClassVar[Readers] = {"timeout": (float, "a positive number of seconds")}

    timeout: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="Seconds, to shorten the server's deadline"),
    ] = None


class ArraysQuery(Query, frozen=True):
    readers = Query.readers | {"encoding": (str, "list or base64")}

    encoding: Annotated[
        Literal["list", "base64"], Meta(description="Of the data in a JSON answer")
    ] = "list"


def describe_query(kind: type[VersionQuery]) -> list[dict[str, Any]]:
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
def parse_query(text: bytes, kind: type[VersionQuery]) -> Any:
    values: dict[str, str | float] = {}
    for key, value in parse_qsl(text.decode("latin-1"), keep_blank_values=True):
        if key not in kind.__struct_fields__:
            raise InputError(unknown("query parameter", key, kind.__struct_fields__))
        read, expected = kind.readers.get(key, (str, "text"))
        try:
            values[key] = read(value)
            msgspec.convert(values, kind)
        except ValueError:
            raise InputError(f"{key} is {quoted(value)}; expected {expected}") from None
    return msgspec.convert(values, kind)
