import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import ndserve
from tests.support.checks import close
from tests.support.commands import run_command
from tests.support.rewrites import list_operators, rewrite

HEAD = """<ir_version: 8, opset_import: ["": {opset}]>
    g (float[N, 4, 3, W] x) => (float[N, 1, 3, W] y) <float[1, 4, 1, 1] w = {{0, 1, 2, 3}}> {{
        odds = Softmax<axis = {axis}>(x)
        y = Conv(odds, w)
    }}"""


def write_head(path, opset=17, axis=1):
    onnx.save(onnx.parser.parse_model(HEAD.format(opset=opset, axis=axis)), path)
    return path


@pytest.mark.parametrize("opset", [13, 17, 18, 21])
@pytest.mark.parametrize("spread", [1, 1000])
def test_a_softmax_over_channels_keeps_its_answer(tmp_path, opset, spread):
    x = np.random.default_rng(opset).normal(0, spread, (2, 4, 3, 50)).astype(np.float32)
    x[0, 0] = -np.inf
    odds = np.exp(x.astype(float) - x.max(axis=1, keepdims=True))
    want = np.einsum("ncyx,c->nyx", odds / odds.sum(axis=1, keepdims=True), range(4))[:, None]
    model = ndserve.load(path := write_head(tmp_path / "head.onnx", opset), device="cpu")
    assert model.metadata["optimizations"] == ["channel-softmax"] and model.metadata["batching"]
    np.testing.assert_allclose(model.predict(x)["y"], want, atol=1e-6)
    assert "Softmax" not in list_operators(rewrite(onnx.load(path)))


@pytest.mark.parametrize(
    ("opset", "axis", "settings"), [(12, 1, {}), (17, 2, {}), (17, 1, {"optimize": False})]
)
def test_another_softmax_is_left_and_so_is_one_whose_owner_says_so(tmp_path, opset, axis, settings):
    path = write_head(tmp_path / "head.onnx", opset, axis)
    assert ndserve.load(path, settings=settings).metadata["optimizations"] == []


def test_a_graph_in_float16_is_left(tmp_path):
    model = onnx.parser.parse_model(HEAD.format(opset=17, axis=1).replace("float", "float16"))
    onnx.save(model, tmp_path / "head.onnx")
    assert ndserve.load(tmp_path / "head.onnx").metadata["optimizations"] == []


def test_an_export_keeps_the_owners_graph(tmp_path):
    run_command("export", write_head(tmp_path / "head.onnx"), "-o", tmp_path / "out.onnx")
    assert list_operators(onnx.load(tmp_path / "out.onnx")) == ["Softmax", "Conv"]


SPLITS = {
    11: "a, b = Split<axis = 1, split = [1, 3]>(silu)",
    13: "sizes = Constant<value_ints = [1, 3]>() a, b = Split<axis = 1>(silu, sizes)",
    18: "a, b = Split<axis = 1, num_outputs = 2>(silu)",
}


def write_block(path, opset, group=1, bias=", bias", more=""):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": {opset}]>
        g (float[N, 2, H, W] x) => (float[N, A, H, W] a, float[N, B, H, W] b{more}) {{
            conv = Conv<group = {group}, pads = [1, 1, 1, 1]>(x, w{bias})
            gate = Sigmoid(conv)
            silu = Mul(conv, gate)
            {SPLITS[opset]}
        }}""")
    for name, shape in {"w": (4, 2 // group, 3, 3), "bias": (4,)}.items():
        values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("bias", ["", ", bias"])
@pytest.mark.parametrize("opset", SPLITS)
def test_a_split_convolution_keeps_its_answer_and_its_inner_values(tmp_path, opset, bias):
    path = write_block(tmp_path / "block.onnx", opset, bias=bias)
    x = np.random.default_rng(opset).normal(size=(2, 2, 5, 7)).astype(np.float32)
    want = ReferenceEvaluator(str(path)).run(["a", "b", "silu"], {"x": x})
    model = ndserve.load(path, device="cpu")
    assert model.metadata["optimizations"] == ["split-convolution"]
    got = *model.predict(x).values(), model.predict(x, outputs="silu")["silu"]
    for ours, theirs in zip(got, want, strict=True):
        close(ours, theirs)
    assert model.explain(x, method="grad_cam", layer="silu")["x"].shape == x.shape
    assert list_operators(rewrite(onnx.load(path))).count("Conv") == 2


@pytest.mark.parametrize("options", [{"group": 2}, {"more": ", float[N, 4, H, W] silu"}])
def test_a_convolution_in_groups_or_with_another_reader_is_left(tmp_path, options):
    path = write_block(tmp_path / "block.onnx", 13, **options)
    assert ndserve.load(path).metadata["optimizations"] == []
