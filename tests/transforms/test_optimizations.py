import numpy as np
import onnx
import pytest

import ndserve
from ndserve.transforms.optimizations import OPTIMIZATIONS
from tests.support.commands import run_command

HEAD = """<ir_version: 8, opset_import: ["": {opset}]>
    g (float[N, 4, 3, W] x) => (float[N, 1, 3, W] y) <float[1, 4, 1, 1] w = {{0, 1, 2, 3}}> {{
        odds = Softmax<axis = {axis}>(x)
        y = Conv(odds, w)
    }}"""


def write_head(path, opset=17, axis=1):
    onnx.save(onnx.parser.parse_model(HEAD.format(opset=opset, axis=axis)), path)
    return path


def list_operators(model):
    return [node.op_type for node in model.graph.node]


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
    OPTIMIZATIONS["channel-softmax"].apply(rewritten := onnx.load(path))
    assert "Softmax" not in list_operators(rewritten)


@pytest.mark.parametrize(
    ("opset", "axis", "settings"), [(12, 1, {}), (17, 2, {}), (17, 1, {"optimize": False})]
)
def test_another_softmax_is_left_and_so_is_one_whose_owner_says_so(tmp_path, opset, axis, settings):
    path = write_head(tmp_path / "head.onnx", opset, axis)
    assert ndserve.load(path, settings=settings).metadata["optimizations"] == []


def test_an_export_keeps_the_owners_graph(tmp_path):
    run_command("export", write_head(tmp_path / "head.onnx"), "-o", tmp_path / "out.onnx")
    assert list_operators(onnx.load(tmp_path / "out.onnx")) == ["Softmax", "Conv"]
