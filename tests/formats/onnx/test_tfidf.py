"""A TF-IDF pipeline lowers and splits texts as scikit-learn does, whatever locales there are."""

import re

import numpy as np
import onnx
import pytest

import ndserve
from tests.support import tables

TEXTS = ["GOOD film, ÉTÉ", "", "the", "bad bad", "goodé film"]


def check(model, texts, as_if=None):
    labels, probabilities = tables.predict_tfidf(as_if or texts)
    outputs = model.predict(texts)
    assert outputs["output_label"].tolist() == labels
    np.testing.assert_allclose(outputs["output_probability"], probabilities, atol=1e-6)


def write_as_skl2onnx(path, words=tables.WORDS, **normalizing):
    model = onnx.load(tables.write_tfidf(path, **normalizing))
    model.producer_name = "skl2onnx"
    items = {item.name: item for node in model.graph.node for item in node.attribute}
    items["tokenexp"].s = b"[a-zA-Z0-9_]+"
    items["pool_strings"].strings[:] = [word.encode() for word in words]
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("options", [{}, {"locale": "en_US.UTF-8"}, {"stopwords": ["the"]}])
def test_each_text_gets_its_answer_alone_and_among_others(options, tmp_path):
    model = ndserve.load(tables.write_tfidf(tmp_path / "model.onnx", **options))
    for texts in TEXTS, *([text] for text in TEXTS):
        check(model, texts)
    assert model.metadata["batching"]


def test_skl2onnx_gets_scikit_learns_words_back(tmp_path):
    path = write_as_skl2onnx(tmp_path / "model.onnx", locale="C")
    check(model := ndserve.load(path), TEXTS)
    assert "token pattern" in model.metadata["ignored"][0]
    ascii_only = [re.sub(r"[^ -~]", " ", text) for text in TEXTS]
    check(ndserve.load(path, settings={"optimize": False}), TEXTS, ascii_only)


def test_pairs_are_refused_where_the_graph_shows_that_stop_words_were_dropped(tmp_path):
    path = write_as_skl2onnx(tmp_path / "model.onnx", stopwords=sorted("english"))
    check(ndserve.load(path), TEXTS)
    model = onnx.load(path)
    next(x for node in model.graph.node for x in node.attribute if "max_gram" in x.name).i = 2
    onnx.save(model, path)
    with pytest.raises(ndserve.ModelError, match='drops stop_words="english"'):
        ndserve.load(path)


def test_a_word_of_one_letter_shows_that_the_owner_chose_the_pattern(tmp_path):
    model = ndserve.load(write_as_skl2onnx(tmp_path / "model.onnx", ["bad", "film", "good", "x"]))
    check(model, ["x goodé"], ["été good"])
    assert model.metadata["ignored"] == []
