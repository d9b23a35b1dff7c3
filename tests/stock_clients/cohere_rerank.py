"""Cohere's clients, for both versions of its API. test_stock_clients.py runs this."""

import os

import cohere
import numpy as np
import pytest

from tests.stock_clients.common import KEY, QUERY, SHORT_CUT, TEXTS, assert_close, load_expected

both_versions = pytest.mark.parametrize("version", [cohere.Client, cohere.ClientV2])


def rerank(version, key=KEY, **options):
    call = {"model": "reranker", "query": QUERY, "documents": TEXTS} | options
    with version(key, base_url=f"http://{os.environ['HTTP_ADDRESS']}") as client:
        answer = client.rerank(**call)
    # The client checks nothing by itself, so its own types are asked to.
    return type(answer).model_validate(answer.dict()).results


def assert_ranked(results, logits="logits", count=None):
    scores = 1 / (1 + np.exp(-load_expected()[logits][:, 0]))
    best = np.argsort(-scores)[:count]
    assert [result.index for result in results] == best.tolist()
    assert_close([result.relevance_score for result in results], scores[best])


@both_versions
@pytest.mark.parametrize("options", [{}, {"top_n": None}, {"top_n": 2}, {"top_n": 100}])
def test_the_best_documents_come_first(version, options):
    assert_ranked(rerank(version, **options), count=options.get("top_n"))


@pytest.mark.parametrize("documents", [TEXTS, [{"text": text, "id": "a"} for text in TEXTS]])
def test_documents_are_returned_only_on_request(documents):
    results = rerank(cohere.Client, documents=documents, return_documents=True)
    assert_ranked(results)
    assert [result.document.text for result in results] == [TEXTS[x.index] for x in results]
    for options in {}, {"return_documents": False}:
        results = rerank(cohere.Client, documents=documents, **options)
        assert_ranked(results)
        assert not any(result.document for result in results)


def test_max_tokens_per_doc_cuts_the_documents_and_not_the_query():
    assert_ranked(rerank(cohere.ClientV2, max_tokens_per_doc=SHORT_CUT), "cut_logits")
    assert_ranked(rerank(cohere.ClientV2, max_tokens_per_doc=4096))


def test_options_that_change_nothing_are_taken():
    assert_ranked(rerank(cohere.Client, rank_fields=None, max_chunks_per_doc=None))
    assert_ranked(rerank(cohere.Client, rank_fields=["text"]))
    assert_ranked(rerank(cohere.ClientV2, priority=1))


@pytest.mark.parametrize(
    ("version", "call", "says"),
    [
        (cohere.Client, {"documents": [{"title": "hello"}]}, "text"),
        (cohere.Client, {"rank_fields": ["title"]}, "rank_fields"),
        (cohere.ClientV2, {"max_tokens_per_doc": 0}, "max_tokens_per_doc"),
        (cohere.ClientV2, {"relevant_spans": {"mode": "sentence"}}, "relevant_spans"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(version, call, says):
    with pytest.raises(cohere.BadRequestError) as raised:
        rerank(version, **call)
    assert says in str(raised.value.body)


@both_versions
@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        ({"top_n": 0}, cohere.BadRequestError, "top_n"),
        ({"documents": ["hello", 5]}, cohere.BadRequestError, "1"),
        ({"model": "embedder"}, cohere.BadRequestError, "rerank"),
        ({"model": "rerankr"}, cohere.NotFoundError, "did you mean"),
        ({"key": "wrong"}, cohere.UnauthorizedError, "API key"),
    ],
)
def test_an_error_arrives_as_its_class_and_with_its_message(version, call, error, says):
    with pytest.raises(error) as raised:
        rerank(version, **call)
    assert says in str(raised.value.body)
