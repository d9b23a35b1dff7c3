"""Both clients send texts, and give what the model gives in process."""

import base64

import numpy as np
import pytest

import ndserve
from tests.support.encoders import LABELS, sigmoid, softmax, write_encoder
from tests.support.graphs import write_onnx
from tests.support.paths import MODELS
from tests.support.server import serving

TEXTS = ["the old river", "", "every bird sang " * 20, "дом é\u2028hello"]
PAIRS = [("the river", text) for text in TEXTS]


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    made = {
        x or "embed": write_encoder(folder / (x or "embed"), x) for x in (None, "classes", "rerank")
    }
    (folder / "embed/model.toml").write_text(
        '[text]\ndefault_prompt = "q"\nprompts = {q = "good "}'
    )
    graph = "g (float[N, 3, 8, 8] x) => (float[N, 192] y) { y = Flatten(x) }"
    write_onnx(folder / "raw/model.onnx", graph)
    (folder / "raw/model.toml").write_text('[image]\nrange = [0, 1]\nchannels = "rgb"')
    return made


@pytest.fixture(scope="module")
def url(encoders):
    with serving(encoders["embed"].folder.parent) as server:
        yield str(server.base_url)


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda x: list(np.array(x))])
def test_texts_in_any_collection_get_their_vectors(connect, url, encoders, form):
    got = connect(url).embed("embed", form(TEXTS), prompt="")
    assert type(got) is ndserve.Embeddings and got.flags.writeable and got.truncated == [2]
    np.testing.assert_allclose(got, [encoders["embed"].embed(x) for x in TEXTS], atol=1e-5)


@pytest.mark.parametrize("text", ["hello", b"hello"])
def test_one_text_gets_the_default_prompt_and_fewer_dimensions(connect, url, encoders, text):
    got = connect(url).embed("embed", text, dimensions=4)
    want = encoders["embed"].embed("good hello")[:4]
    np.testing.assert_allclose(got, [want / np.linalg.norm(want)], atol=1e-5)
    assert got.truncated == []


@pytest.mark.parametrize("rows", [TEXTS, PAIRS, np.array(PAIRS)], ids=["texts", "pairs", "array"])
def test_texts_and_pairs_get_their_logits_and_classes(connect, url, encoders, rows):
    client, encoder = connect(url), encoders["classes"]
    logits = np.array([encoder.logits(row) for row in rows])
    prediction = client.predict("classes", rows)
    np.testing.assert_allclose(prediction["logits"], logits, atol=1e-5)
    got = client.classify("classes", rows, top=2)
    assert got.truncated == prediction.truncated == [2]
    assert [row[0].label for row in got] == [LABELS[n] for n in logits.argmax(1)]
    best = -np.sort(-softmax(logits))[:, :2]
    np.testing.assert_allclose([[x.score for x in row] for row in got], best, atol=1e-5)


def test_a_picture_in_base64_is_still_ranked_by_raw_values(connect, url):
    client, picture = connect(url), (MODELS / "shapes/sample.png").read_bytes()
    [[best]] = client.classify("raw", base64.b64encode(picture).decode(), top=1)
    assert best.score == client.predict("raw", picture)["y"].max()


def test_documents_are_ranked(connect, url, encoders):
    got = connect(url).rerank("rerank", "the river", np.array(TEXTS), top_n=np.int64(3))
    scores = sigmoid(np.ravel([encoders["rerank"].logits(pair) for pair in PAIRS]))
    assert [x.index for x in got] == np.argsort(-scores)[:3].tolist() and got.truncated == [2]
    assert [x.relevance_score for x in got] == pytest.approx(-np.sort(-scores)[:3], abs=1e-5)
    assert type(got[0]) is ndserve.Relevance


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("embed", [["a", "b\ud800"]], "row 1 .*lone surrogate"),
        ("predict", [[("a", "b"), ("c", "\udc00")]], "row 1 .*lone surrogate"),
        ("embed", [["a", None]], "row 1 "),
        ("embed", [[None]], "row 0 "),
        ("embed", [[3]], "row 0 "),
        ("embed", [["a", b"\xff"]], "row 1 .*UTF-8"),
        ("embed", [[]], "no texts"),
        ("classify", [["a"]], "use embed"),
        ("rerank", ["\ud800", ["a"]], "the query has a lone surrogate"),
        ("rerank", ["a", ["a", object()]], "row 1 of the documents"),
        ("rerank", ["a", "b"], "expected a list of texts"),
    ],
)
def test_a_mistake_is_refused_as_it_is_in_process(
    connect, url, encoders, method, arguments, message
):
    name = "rerank" if method == "rerank" else "embed"
    with pytest.raises(ndserve.InputError, match=message):
        getattr(connect(url), method)(name, *arguments)
    with pytest.raises(ndserve.InputError):
        getattr(ndserve.load(encoders[name].folder), method)(*arguments)
