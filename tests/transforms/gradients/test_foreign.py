"""Gradients of ONNX files and plug-in layers, and what is refused there."""

import numpy as np
import onnx
import pytest

import ndserve
from ndserve import layers as L
from ndserve.core.errors import InputError
from tests.support.checks import close
from tests.support.graphs import random_stack, write_onnx
from tests.transforms.gradients.foreign import load_row
from tests.transforms.gradients.operators import IMAGE, cell, row

X = np.array([[1.0, -2.0], [3.0, 0.5]])


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (row("Tan(x)"), "through 'y': its operator 'Tan' has no rule"),
        (row("q = QuantizeLinear(x, [0.1]) y = DequantizeLinear(q, [0.1])"), "Linear' has no rule"),
        (row("Clip(x, b)", b=()), "'Clip' has no rule for its input 'b'"),
        (row("a, y = LayerNormalization(x, b)", b=(4,)), "for its first output only"),
        (
            row("t = Constant<value = bool {1}>() y = Dropout(x, , t)"),
            "'Dropout' has training_mode",
        ),
        (row('Einsum<equation="ii->i">(x)', (3, 3)), "equation='ii->i', which no rule covers"),
        (cell("LSTM", ",clip=1.0"), "'LSTM' has the attribute 'clip'"),
        (cell("LSTM", ",input_forget=1"), "'LSTM' has the attribute 'input_forget'"),
        (cell("GRU", ',activations=["Sigmoid","Elu"]'), "'GRU' has activations=.*Elu"),
        (
            row(
                'Resize<coordinate_transformation_mode="tf_crop_and_resize">'
                "(x, [0.0, 0.0, 0.2, 0.2, 1.0, 1.0, 0.8, 0.8], , [2, 2, 3, 3])",
                IMAGE,
            ),
            "'Resize' has coordinate_transformation_mode='tf_crop_and_resize'",
        ),
        (
            row("GroupNormalization<num_groups=2>(x, a, b)", (2, 4, 3), a=(2,), b=(2,), opset=18),
            "cannot convert it from opset 18 to 21.*GroupNormalization",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_no_rule_covers_is_refused_by_name(refused, message, tmp_path):
    model = load_row(refused, tmp_path)
    inputs = {name: np.ones(shape) for name, shape in refused.shapes.items()}
    with pytest.raises(InputError, match=message):
        model.backward(inputs, np.ones_like(model.predict(inputs)["y"]))


def test_only_operators_on_the_path_need_a_rule(tmp_path):
    text = """g (float[N, 2] x, int64[N, 2] n) => (float[N, 2] y, int64[N, 1] best, float[N, 2] z)
        <float[2] w = {2, 3}, float[1] spare = {1}> {
        y = Mul(inner, scale)  bent = Tan(x)  inner = Mul(bent, w)  scale = Cast<to = 1>(n)
        best = ArgMax<axis = 1>(y)  z = Tan(y)
    }"""
    model, inputs = ndserve.load(write_onnx(tmp_path / "g.onnx", text)), {"x": X, "n": X * 2}
    got = model.backward(inputs, {"y": np.ones((2, 2))}, wrt=["bent", "w", "spare"])
    close(got["bent"], X * 2 * [2, 3])
    close(got["w"], (X * 2 * np.tan(X)).sum(0))
    assert got["spare"].tolist() == [0]
    with pytest.raises(InputError, match="'n' holds whole numbers"):
        model.backward(inputs, {"y": X}, wrt=["n"])
    with pytest.raises(InputError, match="'best' does not hold floats"):
        model.backward(inputs, {"best": X[:, :1]}, wrt=["w"])


def test_sizes_of_one_name_need_not_be_equal(tmp_path):
    text = "g (float[N, 2] a, float[N, 2] b) => (float[N, 2] y) { y = Mul(a, b) }"
    got = ndserve.load(write_onnx(tmp_path / "g.onnx", text)).backward({"a": X, "b": X[:1]}, X)
    close(got["a"], X * X[:1])
    close(got["b"], (X * X).sum(0, keepdims=True))


@pytest.mark.parametrize(("kind", "dtype"), [("double", np.float64), ("float16", np.float16)])
def test_gradients_have_the_graphs_type(kind, dtype, tmp_path):
    text = f"g ({kind}[N, 2] x) => ({kind}[N, 2] y) {{ a = Relu(x)  y = Mul(a, x) }}"
    got = ndserve.load(write_onnx(tmp_path / "g.onnx", text)).backward(X, np.full((2, 2), 0.1))
    assert got["x"].dtype == dtype
    np.testing.assert_allclose(got["x"], 0.2 * X * (X > 0), rtol=4 * np.finfo(dtype).eps)


def test_a_narrow_float_is_not_taken_for_an_integer(tmp_path):
    model = load_row(row("z = Cast<to=16>(x) y = Cast<to=1>(z)", (2, 2)), tmp_path)
    close(model.backward(X, X)["x"], X)


def test_inner_values_keep_their_names_when_the_opset_is_converted(tmp_path):
    text = "a = Relu(x) p = Softmax(a) q = Dropout(p) y = Mul(q, q)"
    model, x = load_row(row(text, (1, 2, 2), opset=9), tmp_path), X[None]
    got = model.backward(x, {"y": x, "a": x}, wrt=["p", "x"])
    close(got["p"], 2 * x * model.predict(x, outputs=["p"])["p"])
    close(got["x"], model.backward(x, x)["x"] + x * (x > 0))


def test_functions_and_scaling_take_part(tmp_path):
    text = """g (float[N, 2] x) => (float[N, 2] y) { y = local.Square(x) }
        <domain: "local", opset_import: ["": 13]> Square (a) => (b) { b = Mul(a, a) }"""
    header = '<ir_version: 8, opset_import: ["": 13, "local": 1]>'
    onnx.save(onnx.parser.parse_model(header + text), tmp_path / "g.onnx")
    settings = {"inputs": {"x": {"mean": [1], "std": [2]}}}
    got = ndserve.load(tmp_path / "g.onnx", settings=settings).backward(X, np.ones((2, 2)))
    close(got["x"], (X - 1) / 2)


@pytest.mark.parametrize("external", [False, True])
def test_an_export_without_its_layers_gives_the_same_gradients(external, tmp_path):
    """It is then a foreign file, with fused cells and weights large enough to be set aside."""
    stack = [
        L.Conv1D(8, 3, 2, mode="same"),
        L.BatchNormalization(),
        L.GravesLSTM(70, gate_activation="hardsigmoid"),
        L.Bidirectional(L.SimpleRnn(4, "identity")),
        L.GlobalPooling(),
    ]
    network, random = random_stack(stack, (3, None)), np.random.default_rng(0)
    network.export(tmp_path / "export.onnx")
    plain = onnx.load(tmp_path / "export.onnx")
    del plain.metadata_props[:]
    onnx.save(plain, tmp_path / "plain.onnx", save_as_external_data=external)
    x, epsilon = random.normal(size=(3, 3, 9)), random.normal(size=(3, 8))
    models = [ndserve.load(model) for model in (network, tmp_path / "plain.onnx")]
    assert models[1].metadata["format"] == "onnx"
    for own, wrt in (False, ["input", *network.weight_shapes]), (True, ["input", "layer1/gamma"]):
        source, foreign = (m.backward(x, epsilon, wrt=wrt, batch_statistics=own) for m in models)
        for name in wrt:
            close(foreign[name], source[name])


class Hypotenuse(L.Layer):
    op: str = "Sqrt"

    def emit(self, g, x):
        side = g.parameter("side", g.size_of(x, 1, None))
        return (x * x + side * side).apply(self.op)


def test_a_plug_in_needs_no_backward_pass_of_its_own():
    network = random_stack([Hypotenuse(name="h")], (2,))
    side = network.get_weights()["h/side"]
    got = ndserve.load(network).backward(X, np.ones((2, 2)), wrt=["input", "h/side"])
    close(got["input"], X / np.hypot(X, side))
    close(got["h/side"], (side / np.hypot(X, side)).sum(0))
    with pytest.raises(InputError, match=r"through 'h/Atan.*'Atan' has no rule"):
        ndserve.load(random_stack([Hypotenuse("Atan", name="h")], (2,))).backward(X, X)
