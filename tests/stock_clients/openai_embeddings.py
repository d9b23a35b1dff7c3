"""OpenAI's client. test_stock_clients.py runs this."""

import base64
import os

import numpy as np
import openai
import pytest

from tests.stock_clients.common import KEY, TEXTS, assert_close, load_expected


def connect(key=KEY):
    return openai.OpenAI(base_url=f"http://{os.environ['HTTP_ADDRESS']}/v1", api_key=key)


def embed(texts=TEXTS, model="embedder", key=KEY, **options):
    with connect(key) as client:
        return client.embeddings.create(model=model, input=texts, **options)


def vectors(answer):
    return [row.embedding for row in answer.data]


@pytest.mark.parametrize(
    "options", [{}, {"encoding_format": "float"}, {"user": "me"}, {"dimensions": None}]
)
def test_the_vectors_come_in_the_order_of_the_texts(options):
    answer = embed(**options)
    assert_close(vectors(answer), load_expected()["vectors"])
    assert [row.index for row in answer.data] == list(range(len(TEXTS)))
    # The client checks nothing by itself, so its own types are asked to.
    assert type(answer).model_validate(answer.to_dict()).model == "embedder"


def test_one_string_is_one_text():
    assert_close(vectors(embed(TEXTS[0])), load_expected()["vectors"][:1])


def test_base64_holds_little_endian_floats():
    # The client leaves it encoded when the caller names the format.
    rows = vectors(embed(encoding_format="base64"))
    decoded = [np.frombuffer(base64.b64decode(row), "<f4") for row in rows]
    assert_close(decoded, load_expected()["vectors"])


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_fewer_dimensions_are_scaled_to_length_one_again(options):
    first = load_expected()["vectors"][:, :5]
    want = first / np.linalg.norm(first, axis=1, keepdims=True)
    assert_close(vectors(embed(dimensions=5, **options)), want)


def test_usage_counts_the_tokens_that_ran_and_the_cut_row_is_named():
    answer = embed()
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == sum(load_expected()["tokens"])
    assert answer.truncated == [len(TEXTS) - 1]


def test_models_are_listed_and_retrieved():
    with connect() as client:
        listed = {model.id: model for model in client.models.list()}
        assert client.models.retrieve("embedder") == listed["embedder"]
        with pytest.raises(openai.NotFoundError, match="did you mean 'embedder'"):
            client.models.retrieve("embeder")
    for model in listed.values():
        type(model).model_validate(model.to_dict())


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        ({"texts": ""}, openai.BadRequestError, "empty"),
        ({"texts": ["hello", ""]}, openai.BadRequestError, r"\b1\b.*empty"),
        ({"texts": []}, openai.BadRequestError, "empty|at least|no texts"),
        ({"texts": ["hello", None]}, openai.BadRequestError, r"\b1\b"),
        ({"texts": [5, 6]}, openai.BadRequestError, "check_embedding_ctx_length=False"),
        ({"texts": [[5, 6], [7]]}, openai.BadRequestError, "check_embedding_ctx_length=False"),
        ({"dimensions": 17}, openai.BadRequestError, "dimensions.*16"),
        ({"encoding_format": "int8"}, openai.BadRequestError, "encoding_format"),
        ({"model": "affine"}, openai.BadRequestError, "embed"),
        ({"model": "embeder"}, openai.NotFoundError, "did you mean 'embedder'"),
        ({"key": "wrong"}, openai.AuthenticationError, "API key"),
    ],
)
def test_an_error_arrives_as_its_class_and_with_its_message(call, error, says):
    with pytest.raises(error, match=says) as raised:
        embed(**call)
    assert set(raised.value.body) >= {"message", "type", "param", "code"}
    assert raised.value.type


def test_a_wrong_key_lists_no_models():
    with connect("wrong") as client, pytest.raises(openai.AuthenticationError, match="API key"):
        client.models.list()
