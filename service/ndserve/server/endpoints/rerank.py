"""`POST /models/{name}/rerank`, and the same task in Cohere's and Jina's APIs."""

from codecs import BOM_UTF8
from typing import Any

from msgspec import Raw, Struct

from ndserve.core.errors import InputError, NdserveError, quoted
from ndserve.core.results import Relevance, Results
from ndserve.server.endpoints import schemas as s
from ndserve.server.endpoints.endpoint import INLINE_TEXT, Decoded, Response
from ndserve.server.endpoints.foreign import ForeignEndpoint
from ndserve.server.endpoints.native import NativeEndpoint
from ndserve.server.endpoints.queries import Positive, Prompt, Query
from ndserve.tasks.rerank import Rerank
from ndserve.tasks.texts import pair_with_query
from ndserve.wire.codecs import JSON, MSGPACK, Codec
from ndserve.wire.ndarray import Name

_EXPECTED = '{"query": ..., "documents": [...]}'
_DOCUMENTS = s.list_of({"anyOf": [s.TEXT, s.record({"text": s.TEXT})]})
_ASKED = {"query": s.TEXT, "documents": _DOCUMENTS}
_EXAMPLE = {"query": "What is the capital of France?", "documents": ["Rome", "Paris"]}
_OPTIONS = {"top_n": s.INTEGER, "return_documents": s.BOOLEAN, "max_tokens_per_doc": s.INTEGER}
_RESULT = {"index": s.INTEGER, "relevance_score": s.MAYBE_NUMBER}


class _Body(Struct, forbid_unknown_fields=True):
    query: str
    documents: list[Raw]
    top_n: Positive | None = None


class _CohereBody(_Body):
    model: Name = ""
    return_documents: bool | None = None
    max_tokens_per_doc: Positive | None = None
    rank_fields: list[Name] | None = None
    max_chunks_per_doc: int | None = None
    # This only orders Cohere's own queue.
    priority: int | None = None


class RerankQuery(Query, frozen=True):
    prompt: Prompt = None


class RerankEndpoint(NativeEndpoint[RerankQuery]):
    """Documents in the order of their relevance to a query, best first."""

    route, task_type, query_type = "rerank", Rerank, RerankQuery
    example_model = s.RERANKER
    bodies = s.as_both_codecs(s.record(_ASKED, {"top_n": s.INTEGER}))
    bodies["application/json"]["example"] = _EXAMPLE
    answers = s.describe_answer({"results": s.list_of(s.record(_RESULT))})

    def decodes_quickly(self, body: bytes) -> bool:
        return len(body) <= INLINE_TEXT

    def decode(self, body: bytes) -> Decoded:
        codec = MSGPACK if self.find_stated_codec() is MSGPACK else JSON
        self.choose_answer(codec)
        text = body.removeprefix(BOM_UTF8)
        asked = codec.decode_as(_Body, text, self.engine.limits, _EXPECTED)
        task, documents = Rerank(self.engine, asked.top_n), _read_documents(codec, asked)
        self.texts = pair_with_query(self.engine, asked.query, documents, self.query.prompt)
        return task, self.texts

    def encodes_quickly(self, result: Results[Relevance]) -> bool:
        return True

    def encode(self, result: Results[Relevance]) -> Response:
        return self.respond({"results": list(map(vars, result))})


class CohereEndpoint(ForeignEndpoint):
    """Documents in the order of their relevance to a query, for Cohere's and Jina's clients."""

    route, task_type, paths = "rerank", Rerank, ("/v1/rerank", "/v2/rerank")
    request = s.record({"model": s.TEXT, **_ASKED}, _OPTIONS)
    example = {"model": s.RERANKER} | _EXAMPLE
    answer = s.record(
        {"results": s.list_of(s.record(_RESULT, {"document": s.record({"text": s.TEXT})}))}
    )
    error = s.record({"message": s.TEXT, "error": s.TEXT})

    @staticmethod
    def describe_error(error: NdserveError, message: str) -> dict[str, Any]:
        return {"message": message, "error": message}

    def decode(self, body: bytes) -> Decoded:
        asked = self.read_body(body, _CohereBody, _EXPECTED)
        if asked.rank_fields not in (None, ["text"]):
            raise InputError(f"rank_fields is {quoted(asked.rank_fields)}; only 'text' is ranked")
        if asked.max_chunks_per_doc not in (None, 1):
            raise InputError(
                "max_chunks_per_doc is not supported: a long document is cut to the model's "
                "length. Send its chunks as documents"
            )
        task, documents = Rerank(self.engine, asked.top_n), _read_documents(JSON, asked)
        self.texts = pair_with_query(self.engine, asked.query, documents)
        self.texts.max_document_tokens = asked.max_tokens_per_doc
        self._documents = asked.documents if asked.return_documents else None
        return task, self.texts

    def encodes_quickly(self, result: Results[Relevance]) -> bool:
        return self._documents is None

    def encode(self, result: Results[Relevance]) -> Response:
        assert self.texts
        results = [dict(vars(found)) for found in result]
        if self._documents:
            for found in results:
                sent = _read_document(JSON, self._documents, found["index"])
                found["document"] = sent if isinstance(sent, dict) else {"text": sent}
        tokens = self.texts.count_tokens()
        usage = {"usage": {"total_tokens": tokens}, "meta": {"tokens": {"input_tokens": tokens}}}
        return self.respond({"results": results} | usage)


def _read_documents(codec: Codec, asked: _Body) -> list[Any]:
    """Older clients send each document as `{"text": ...}`."""
    codec.check_string_count("`documents`", len(asked.documents))
    sent = (_read_document(codec, asked.documents, n) for n in range(len(asked.documents)))
    return [item.get("text", item) if isinstance(item, dict) else item for item in sent]


def _read_document(codec: Codec, documents: list[Raw], index: int) -> Any:
    what = f"row {index} of the documents"
    return codec.parse_as(str | dict[str, Any], documents[index], what, 'a text or {"text": ...}')
