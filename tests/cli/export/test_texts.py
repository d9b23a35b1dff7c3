"""An export of a model of text is one file that takes texts."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from ndserve import load
from tests.support.encoders import LABELS, sigmoid, softmax, write_encoder

TEXTS = ["the old river", "", "every bird sang " * 20, "Дом é"]


def export_twice(ndserve, flags=""):
    """Yields each file where nothing of its source is left."""
    for source, folder in ("source", "first"), ("first/x.onnx", "second"):
        Path(folder).mkdir()
        assert ndserve(f"export {source} -o {folder}/x.onnx {flags}")[0] == 0
        shutil.rmtree(source.partition("/")[0])
        flags = ""
        yield f"{folder}/x.onnx"


def test_vectors_keep_the_settings_of_the_export(ndserve):
    encoder = write_encoder("source")
    encoder.max_tokens = 12
    want = [encoder.embed(f"good:{text}", "max", False) for text in TEXTS]
    flags = "pooling=max normalize=false max_tokens=12 prompts.q=good: default_prompt=q".split()
    for file in export_twice(ndserve, " ".join(f"--set text.{flag}" for flag in flags)):
        got = load(file).embed(TEXTS)
        np.testing.assert_allclose(got, want, atol=1e-5)
        assert got.truncated == [2]


def test_classes_are_kept(ndserve):
    want = softmax(np.array([*map(write_encoder("source", "classes").logits, TEXTS)]))
    for file in export_twice(ndserve):
        best = [row[0] for row in load(file).classify(TEXTS)]
        assert [x.label for x in best] == [LABELS[n] for n in want.argmax(1)]
        assert [x.score for x in best] == pytest.approx(want.max(1), abs=1e-5)


def test_a_rerankers_scores_are_kept(ndserve):
    encoder = write_encoder("source", "rerank")
    want = {n: sigmoid(encoder.logits(("hello", text))[0]) for n, text in enumerate(TEXTS)}
    for file in export_twice(ndserve):
        got = {x.index: x.relevance_score for x in load(file).rerank("hello", TEXTS)}
        assert got == pytest.approx(want, abs=1e-5)


def test_another_runtime_gets_the_owners_graph(ndserve):
    encoder = write_encoder("source")
    ids, want = np.array([encoder.tokenize(TEXTS[0]).ids]), encoder.hidden_states(TEXTS[0])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    owners = onnx.load("source/onnx/model.onnx").graph
    for file in export_twice(ndserve):
        graph = onnx.load(file).graph
        assert (graph.input, graph.output) == (owners.input, owners.output)
        assert [x.op_type for x in graph.node] == [x.op_type for x in owners.node]
        [got] = onnxruntime.InferenceSession(file).run(None, feeds)
        np.testing.assert_allclose(got[0], want, atol=1e-5)
