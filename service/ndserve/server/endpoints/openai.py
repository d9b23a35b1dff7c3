"""`POST /v1/embeddings`, in OpenAI's API."""

import base64
import re
from typing import Any, Literal

import numpy as np
from msgspec import Raw, Struct

from ndserve.core.errors import InputError, NdserveError, NotFound, Unauthorized
from ndserve.core.results import Embeddings
from ndserve.core.source import StringRows
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.endpoint import INLINE_TEXT, Decoded, Response
from ndserve.server.endpoints.foreign import ForeignEndpoint
from ndserve.server.endpoints.queries import Positive
from ndserve.tasks.embed import Embed
from ndserve.tasks.texts import read_texts
from ndserve.wire.codecs import JSON, check_listed
from ndserve.wire.ndarray import Name

_EXPECTED = '{"model": ..., "input": a text or a list of texts}'
_TOKEN_IDS = re.compile(rb"\[[\s\[]{0,4096}+\d[^\"]*+")
_EXAMPLE = {"model": s.TEXT_MODEL, "input": ["Hello."]}
_CODES: dict[type, str] = {NotFound: "model_not_found", Unauthorized: "invalid_api_key"}
_USAGE = s.record({"prompt_tokens": s.INTEGER, "total_tokens": s.INTEGER})
_VECTOR = {"type": ["array", "string"], "items": s.MAYBE_NUMBER}


class _Body(Struct, forbid_unknown_fields=True):
    model: Name
    input: Raw
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Positive | None = None
    user: str | None = None
    # This one is ours, and the client sends it from `extra_body`.
    prompt: Name | None = None


class OpenAiEndpoint(ForeignEndpoint):
    """A vector for each text, for OpenAI's clients."""

    route, task_type, paths = "embed", Embed, ("/v1/embeddings",)
    request = s.record(
        {"model": s.TEXT, "input": {"anyOf": [s.TEXT, s.list_of(s.TEXT)]}},
        {"encoding_format": {"enum": ["float", "base64"]}, "dimensions": s.INTEGER}
        | {"user": s.TEXT, "prompt": s.TEXT},
    )
    example = _EXAMPLE
    answer = s.record(
        {"object": {"const": "list"}, "model": s.TEXT, "usage": _USAGE}
        | {
            "data": s.list_of(
                s.record({"object": s.TEXT, "index": s.INTEGER, "embedding": _VECTOR})
            )
        }
    )
    error = s.record({"error": s.record({"message": s.TEXT, "type": s.TEXT, "code": s.TEXT})})

    @staticmethod
    def describe_error(error: NdserveError, message: str) -> dict[str, Any]:
        kind = "invalid_request_error" if error.status < 500 else "server_error"
        code = _CODES.get(type(error), error.reason)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def decode(self, body: bytes) -> Decoded:
        asked = self.read_body(body, _Body, _EXPECTED)
        task, self._is_base64 = (
            Embed(self.engine, asked.dimensions),
            asked.encoding_format == "base64",
        )
        if _TOKEN_IDS.fullmatch(asked.input):
            raise InputError(
                "`input` holds token ids, which mean other words to this model than to OpenAI's; "
                "send the texts. With LangChain, pass check_embedding_ctx_length=False"
            )
        items = JSON.read_strings("`input`", asked.input)
        if isinstance(items, StringRows):
            raise InputError("row 0 of `input` is a list; expected a text")
        if "" in items:
            raise InputError(f"row {items.index('')} of `input` is empty, which this API forbids")
        self.texts = read_texts(self.engine, items, asked.prompt)
        return task, self.texts

    def encodes_quickly(self, result: Embeddings) -> bool:
        return result.nbytes < INLINE_TEXT

    def encode(self, result: Embeddings) -> Response:
        assert self.texts
        vectors = np.ascontiguousarray(result, "<f4")
        if not self._is_base64:
            check_listed([vectors], self.engine.limits, "ask for base64")
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(row.data).decode() if self._is_base64 else row,
            }
            for index, row in enumerate(vectors)
        ]
        usage = dict.fromkeys(["prompt_tokens", "total_tokens"], self.texts.count_tokens())
        return self.respond({"object": "list", "data": data, "usage": usage})
