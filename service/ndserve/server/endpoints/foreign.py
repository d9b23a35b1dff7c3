"""What the endpoints of other vendors' APIs share. Their bodies are JSON, and name the model."""

from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from msgspec import Struct

from ndserve.core.errors import InputError, NdserveError
from ndserve.core.limits import Limits
from ndserve.server.endpoints.endpoint import INLINE_TEXT, Endpoint, Response
from ndserve.server.endpoints.queries import Query
from ndserve.server.endpoints.schemas import Schema
from ndserve.wire.codecs import JSON
from ndserve.wire.ndarray import Name

_T = TypeVar("_T")

# Each such endpoint puts itself here, by each of its paths.
FOREIGN: dict[str, type["ForeignEndpoint"]] = {}


class _Named(Struct):
    model: Name | None = None


class ForeignEndpoint(Endpoint[Query], ABC):
    """Each subclass becomes a `POST` on its `paths`, described by its own docstring."""

    paths: ClassVar[tuple[str, ...]]
    # The OpenAPI page shows these.
    request: ClassVar[Schema]
    example: ClassVar[Schema]
    answer: ClassVar[Schema]
    error: ClassVar[Schema]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        FOREIGN.update(dict.fromkeys(cls.paths, cls))

    @staticmethod
    @abstractmethod
    def describe_error(error: NdserveError, message: str) -> dict[str, Any]:
        """Give the body in which the vendor's clients look for an error's message."""

    def decodes_quickly(self, body: bytes) -> bool:
        return len(body) <= INLINE_TEXT

    def read_body(self, body: bytes, kind: type[_T], expected: str) -> _T:
        return JSON.decode_as(kind, body.removeprefix(BOM_UTF8), self.engine.limits, expected)

    def respond(self, fields: Mapping[str, Any]) -> Response:
        return Response(JSON.dumps(self.describe_answer(fields)), JSON.media_type)


def read_model_name(body: bytes, limits: Limits) -> str:
    expected = 'an object with the name of a served model as "model"'
    if name := JSON.decode_as(_Named, body.removeprefix(BOM_UTF8), limits, expected).model:
        return name
    raise InputError(f"the body names no model; expected {expected}")
