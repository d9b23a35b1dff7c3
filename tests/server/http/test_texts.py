"""Texts over HTTP, in our protocol, V2's, OpenAI's and Cohere's. The right answers are NumPy's."""

import base64
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

from tests.support.checks import assert_refused, close
from tests.support.encoders import LABELS, sigmoid, softmax, write_encoder
from tests.support.server import serving, unpack
from tests.tasks.test_texts import PAIRS, TEXTS, draw_texts, embed_each

EMBED, PLAIN = "/models/encoder/embed", {"content-type": "text/plain"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    heads = {"encoder": None, "classes": "classes", "rerank": "rerank"}
    return {name: write_encoder(folder / name, head) for name, head in heads.items()}


@pytest.fixture(scope="module")
def server(models):
    limits = "--max-texts", 400, "--max-characters", 11_000_000
    with serving(models["encoder"].folder.parent, *limits) as server:
        yield server


def read_vectors(response):
    vectors = response.raise_for_status().json()["embeddings"]
    return np.reshape(vectors["data"], vectors["shape"])


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": TEXTS},
        TEXTS,
        {"inputs": [[text] for text in TEXTS]},
        {"inputs": {"text": TEXTS}},
        {"inputs": {"dtype": "str", "shape": [5], "data": TEXTS}},
        {"dtype": "str", "shape": [5, 1], "data": TEXTS},
    ],
)
def test_every_form_of_texts_gives_the_same_vectors(server, models, body):
    expected, response = embed_each(models["encoder"], TEXTS), server.post(EMBED, json=body)
    close(read_vectors(response), expected)
    assert response.json()["truncated"] == [2]
    close(unpack(msgpack.unpackb(server.send_msgpack(EMBED, body).content)["embeddings"]), expected)


@pytest.mark.parametrize("text", ["hello", "", "[bird] sang", "{old", '"good"', "12", "BM river é"])
def test_plain_text_is_one_text_unless_it_is_a_json_object_or_list(server, models, text):
    expected = embed_each(models["encoder"], [text])
    for content in text, "\ufeff" + text, json.dumps({"inputs": text}), json.dumps([text]):
        response = server.post(EMBED, content=content.encode(), headers=PLAIN)
        close(read_vectors(response), expected)
        assert "truncated" not in response.json()
    headers = {"content-type": "text/plain; charset=utf-16"}
    close(
        read_vectors(server.post(EMBED, content=text.encode("utf-16"), headers=headers)), expected
    )


def test_a_huge_text_is_its_first_tokens(server, models):
    response = server.post(EMBED, content=b"old river " * 1_000_000, headers=PLAIN)
    close(read_vectors(response)[0], models["encoder"].embed("old river " * 20))
    assert response.json()["truncated"] == [0]


def test_pairs_are_classified_and_documents_ranked(server, models):
    answer = server.post("/models/classes/classify?top=1", json={"inputs": PAIRS}).json()
    for [best], pair in zip(answer["classes"], PAIRS, strict=True):
        scores = softmax(models["classes"].logits(pair))
        assert (best["label"], best["score"]) == (
            LABELS[scores.argmax()],
            pytest.approx(max(scores), 1e-5),
        )

    scores = [sigmoid(models["rerank"].logits(("good bird", text))).item() for text in TEXTS]
    expected = [
        {"index": n, "relevance_score": pytest.approx(scores[n], 1e-5)}
        for n in np.argsort(scores)[::-1]
    ]
    body = {"query": "good bird", "documents": [*TEXTS[:4], {"text": TEXTS[4]}], "top_n": 3}
    answers = [server.post(f"/v{n}/rerank", json=body | {"model": "rerank"}).json() for n in (1, 2)]
    answers += [server.post("/models/rerank/rerank", json=body).json()]
    answers += [msgpack.unpackb(server.send_msgpack("/models/rerank/rerank", body).content)]
    for answer in answers:
        assert (answer["results"], answer["truncated"]) == (expected[:3], [2])


def test_v2_takes_texts_and_pairs_as_bytes(server, models):
    tensor = {"name": "text", "datatype": "BYTES", "shape": [5], "data": TEXTS}
    body = {"inputs": [tensor], "outputs": [{"name": "embeddings"}]}
    answer = server.post("/v2/models/encoder/infer", json=body).json()
    close(np.reshape(answer["outputs"][0]["data"], (5, -1)), embed_each(models["encoder"], TEXTS))
    assert answer["parameters"] == {"truncated": "2"}
    body = {"inputs": [tensor | {"shape": [3, 2], "data": [x for pair in PAIRS for x in pair]}]}
    [output] = server.post("/v2/models/classes/infer", json=body).json()["outputs"]
    close(np.reshape(output["data"], (3, 3)), np.stack([*map(models["classes"].logits, PAIRS)]))


def test_openais_answer_has_its_form_and_counts_tokens(server, models):
    texts, encoder = [text for text in TEXTS if text], models["encoder"]
    body = {"model": "encoder", "input": texts, "encoding_format": "base64", "user": None}
    packed = gzip.compress(json.dumps(body).encode())
    answer = server.post(
        "/v1/embeddings", content=packed, headers={"content-encoding": "gzip"}
    ).json()
    vectors = [np.frombuffer(base64.b64decode(x["embedding"]), "<f4") for x in answer["data"]]
    close(np.stack(vectors), embed_each(encoder, texts))
    assert answer["usage"]["total_tokens"] == sum(len(encoder.tokenize(x)) for x in texts)
    assert [x["id"] for x in server.get("/v1/models").json()["data"]] == sorted(models)


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"input": ["hello", ""]}, 400, "row 1 of `input` is empty"),
        ({"input": [[1, 2], [3]]}, 400, "check_embedding_ctx_length=False"),
        ({"input": [1, 2]}, 400, "check_embedding_ctx_length=False"),
        ({"input": ["a", "\udc00"]}, 400, "row 1 of 'input' has a lone surrogate"),
        ({"input": ["a", None]}, 400, "row 1 of `input` is null"),
        ({"input": [["a", "b"]]}, 400, "row 0 of `input` is a list"),
        ({"input": []}, 400, "got no texts"),
        ({"input": ["a"] * 401}, 413, "--max-texts"),
        ({"dimensions": 0}, 400, "dimensions"),
        ({"input_type": "query"}, 400, "input_type"),
        ({"model": "encodr"}, 404, "did you mean 'encoder'"),
        ({"model": None}, 400, "names no model"),
        ({"model": "classes"}, 400, "use classify"),
    ],
)
def test_openais_errors_have_its_form(server, changes, status, message):
    body = json.dumps({"model": "encoder", "input": "hello"} | changes)
    response = server.post("/v1/embeddings", content=body)
    assert response.status_code == status
    assert message in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("inputs", "status", "message"),
    [
        (["a", "b", "c\ud800"], 400, "row 2 of 'inputs' has a lone surrogate"),
        ([["a", "b"], ["c", "\udfff"]], 400, "row 1 of 'inputs' has a lone surrogate"),
        (["a", 5], 400, "row 1 of `inputs` is 5"),
        ([None, "a"], 400, "row 0 of `inputs` is null"),
        (["a", {"text": "b"}], 400, "row 1 of `inputs`"),
        ({"dtype": "str", "shape": [3], "data": ["a"]}, 400, r"shape \[3\] and 1 strings"),
        ([{"text": "a"}], 400, "row 0 of the input is a record"),
        ({"dtype": "str", "shape": [2, 0], "data": []}, 400, "expected positive sizes"),
        (["a"] * 401, 413, "401 texts.*--max-texts"),
        (["a" * 6_000_000] * 2, 413, "--max-characters"),
    ],
    ids=range(10),
)
def test_a_bad_row_or_a_limit_is_named(server, inputs, status, message):
    response = server.post(EMBED, content=json.dumps({"inputs": inputs}), headers=PLAIN)
    assert_refused(response, status, message)


def test_callers_at_once_get_what_each_would_alone_and_every_row_is_counted(server, models):
    requests = [draw_texts([1, 1, 3, 150][seed % 4], seed) for seed in range(64)]

    def count_rows():
        return server.get("/v2/models/encoder/stats").json()["model_stats"][0]["inference_count"]

    before = count_rows()
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda texts: server.post(EMBED, json={"inputs": texts}), requests))
    for texts, answer in zip(requests, answers, strict=True):
        close(read_vectors(answer)[::29], embed_each(models["encoder"], texts[::29]))
    assert count_rows() - before == sum(map(len, requests))
    assert server.metric("queue_bytes") == 0


def test_an_answer_that_padding_would_make_huge_is_refused(models):
    texts = [""] * 399 + ["bird " * 30]
    with serving(models["encoder"].folder, "--max-queue-bytes", "500KiB") as server:
        response = server.post("/models/encoder/predict", json={"inputs": texts})
        assert_refused(response, 413, "max-queue-bytes")
        assert server.post("/models/encoder/predict", json={"inputs": texts[:-1]}).is_success
