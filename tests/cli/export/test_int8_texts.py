"""`ndserve export --precision int8` on text encoders, against the same network in NumPy."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from ndserve import load
from tests.support.encoders import WORDS, sigmoid, softmax, write_encoder
from tests.support.graphs import optimized_operators

RANDOM = np.random.default_rng(0)
# So few are not split, and a report is then of them all.
TEXTS = [" ".join(RANDOM.choice(WORDS, count)) for count in range(1, 27, 3)]


def export(ndserve, flags=""):
    Path("texts.txt").write_text("\n".join(TEXTS))
    status, printed = ndserve(f"export source -o int8.onnx --precision int8 {flags}")
    assert status == 0, printed
    shutil.rmtree("source")
    return load("int8.onnx"), printed


def test_an_embedder_needs_no_data(ndserve):
    want = [*map(write_encoder("source").embed, TEXTS)]
    model, printed = export(ndserve)
    assert "12 of 12 " in printed and "built-in texts" in printed and "few" not in printed
    assert model.metadata["compute_dtype"] == "int8"
    assert np.sum(model.embed(TEXTS) * want, axis=1).min() > 0.999


def test_standard_operators_become_integer_kernels(ndserve):
    write_encoder("source")
    export(ndserve)
    model = onnx.load("int8.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    ran = optimized_operators(model)
    assert ran.count("MatMulIntegerToFloat") == 12 and "DequantizeLinear" not in ran
    # The query, the key and the value share their rounded input.
    assert ran.count("QuantizeLinear") == 8


def test_no_row_depends_on_another_or_on_padding(ndserve):
    own = np.array([write_encoder("source").tokenize(TEXTS[2]).ids])
    model, _ = export(ndserve)
    assert model.metadata["batching"] and "embeddings" in model._engine.token_budget.paddable

    def run(ids, mask):
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        return model.predict(feeds)["last_hidden_state"]

    length, ids = own.size, RANDOM.integers(5, 50, (4, 30))
    ids[0, :length], mask = own, np.ones_like(ids)
    mask[0, length:] = 0
    np.testing.assert_allclose(run(ids, mask)[:1, :length], run(own, np.ones_like(own)), atol=1e-6)


def test_the_reported_cosine_is_the_real_one(ndserve):
    want = [*map(write_encoder("source").embed, TEXTS)]
    model, printed = export(ndserve, "--calibrate texts.txt")
    cosines = np.sum(model.embed(TEXTS) * want, axis=1)
    reported = re.search(r"cosine .*: (\S+) on average, (\S+) at the least", printed).groups()
    assert [*map(float, reported)] == pytest.approx([cosines.mean(), cosines.min()], abs=1e-4)
    assert "best class" not in printed and "built-in" not in printed


@pytest.mark.parametrize("flags", ["", "--calibrate texts.txt", "--set optimize=false"])
def test_a_classifier_keeps_its_scores(ndserve, flags):
    want = softmax(np.array([*map(write_encoder("source", "classes").logits, TEXTS)]))
    model, printed = export(ndserve, flags)
    assert "13 of 14 " in printed and "the best class is the same in" in printed
    assert [row[0].score for row in model.classify(TEXTS)] == pytest.approx(want.max(1), abs=0.01)


@pytest.mark.parametrize("flags", ["", "--calibrate texts.txt --query hello"])
def test_a_reranker_keeps_its_scores(ndserve, flags):
    encoder = write_encoder("source", "rerank")
    want = {n: sigmoid(encoder.logits(("hello", text))[0]) for n, text in enumerate(TEXTS)}
    model, printed = export(ndserve, flags)
    got = {x.index: x.relevance_score for x in model.rerank("hello", TEXTS)}
    assert got == pytest.approx(want, abs=0.01)
    assert 0.9 < float(re.search(r"rank correlation .*: (\S+)", printed)[1]) <= 1
