import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import ndserve
from tests.support.checks import close
from tests.support.encoders import write_encoder
from tests.support.rewrites import rewrite

FIRST = "zero = Constant<value = int64 {0}>() y = Gather<axis = 1>(z, zero)"


def write(path, body, opset=17, more=""):
    """The tokens and the features have one size, so that a wrong axis would still run."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": {opset}]>
        g (float[N, 4, 4] x) => (y{more}) {{ {body} }}""")
    for value in model.graph.output:
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for name, shape in {"w": (4, 4), "b": (4,), "stack": (1, 4, 4), "column": (4, 1)}.items():
        values = np.random.default_rng(shape).normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    # Exporters store the inner shapes, which the rewrite makes untrue.
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def check(path, names):
    model = ndserve.load(path, device="cpu")
    assert model.metadata["optimizations"] == names
    x = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)
    want = ReferenceEvaluator(str(path)).run(None, {"x": x})
    for ours, theirs in zip(model.predict(x).values(), want, strict=True):
        close(ours, theirs)


def test_a_classifier_computes_one_token_in_its_last_dense_layers(tmp_path):
    encoder, texts = write_encoder(tmp_path, "classes"), ["a cat", "the dog sat on a mat", ""]
    model = ndserve.load(tmp_path, device="cpu")
    assert model.metadata["optimizations"] == ["first-token"] and model.metadata["batching"]
    close(model.predict(texts)["logits"], np.stack([encoder.logits(text) for text in texts]))

    rewritten = rewrite(onnx.load(tmp_path / "onnx/model.onnx"))
    products = [node.output[0] for node in rewritten.graph.node if node.op_type == "MatMul"]
    ids = np.ones((1, 9), np.int64)
    feeds = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], ids)
    lengths = [x.shape[-2] for x in ReferenceEvaluator(rewritten).run(products, feeds)]
    assert lengths == [9] * 13 + [1] * 3


@pytest.mark.parametrize("head", [None, "tokens"])
def test_an_encoder_that_gives_every_token_is_left(tmp_path, head):
    write_encoder(tmp_path, head)
    assert ndserve.load(tmp_path, device="cpu").metadata["optimizations"] == []


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("p = MatMul(x, w) q = Add(p, w) r = Mul(q, column) s = Sub(b, r) z = Add(s, stack)", 13),
        ("p = MatMul(x, w) m = ReduceMean<axes = [-1]>(p) q = Sub(p, m) z = Mul(q, q)", 11),
        ("a = Constant<value_ints = [2]>() p = MatMul(x, w) z = ReduceMean(p, a)", 18),
        ("p = MatMul(x, w) q = Sub(p, x) z = LayerNormalization(q, b, b)", 17),
    ],
)
def test_operands_are_cut_where_they_have_tokens(tmp_path, body, opset):
    check(write(tmp_path / "m.onnx", f"{body} {FIRST}", opset), ["first-token"])


@pytest.mark.parametrize(
    "body",
    [
        f"z = MatMul(w, x) {FIRST}",
        f"z = MatMul(x, x) {FIRST}",
        f"p = MatMul(x, w) m = ReduceMean<axes = [1]>(p) z = Sub(p, m) {FIRST}",
        f"p = MatMul(x, w) m = ReduceMean(p) z = Sub(p, m) {FIRST}",
        f"p = MatMul(x, w) z = LayerNormalization<axis = 1>(p, w, w) {FIRST}",
        f"p = MatMul(x, w) z = Softmax<axis = 1>(p) {FIRST}",
        f"z = MatMul(x, w) {FIRST.replace('{0}', '{-1}')}",
        f"z = MatMul(x, w) {FIRST.replace('axis = 1', 'axis = 2')}",
    ],
)
def test_a_step_that_needs_other_tokens_keeps_them(tmp_path, body):
    check(write(tmp_path / "m.onnx", body), [])


def test_a_quantized_product_is_left(tmp_path):
    weights = (
        "k = Constant<value_float = 0.1>() q = QuantizeLinear(w, k) u = DequantizeLinear(q, k)"
    )
    path = write(tmp_path / "m.onnx", f"{weights} z = MatMul(x, u) {FIRST}")
    assert ndserve.load(path, device="cpu").metadata["optimizations"] == []


def test_a_value_with_another_reader_keeps_its_tokens(tmp_path):
    body = f"p = MatMul(x, w) q = Tanh(p) z = MatMul(q, w) {FIRST}"
    check(write(tmp_path / "m.onnx", body, more=", p"), ["first-token"])
    check(write(tmp_path / "m.onnx", body, more=", z"), [])


def test_an_inner_value_has_all_its_tokens(tmp_path):
    model = ndserve.load(write(tmp_path / "m.onnx", f"z = MatMul(x, w) {FIRST}"), device="cpu")
    assert model.predict(np.ones((2, 4, 4)), outputs="z")["z"].shape == (2, 4, 4)
