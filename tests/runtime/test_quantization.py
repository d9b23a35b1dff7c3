"""Small graphs in int8: their answers beside onnx's own evaluator, and the kernels that run."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.reference import ReferenceEvaluator

from ndserve import ModelError
from ndserve.runtime.quantization import quantize
from ndserve.transforms.int8.weights import round_weights
from tests.support.graphs import optimized_operators


@pytest.fixture
def draw():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)


@pytest.fixture
def compare(tmp_path):
    """Gives the int8 model, and its RMS error as a share of the answer's."""

    def compare(model, x):
        [want] = ReferenceEvaluator(model).run(None, {"x": x})
        int8, _ = quantize(model, [{"x": x}], tmp_path, are_real=True, optimize=True)
        onnx.checker.check_model(int8)
        got = run(int8, x=x)
        return int8, np.linalg.norm(got - want) / np.linalg.norm(want)

    return compare


def make_model(signature, body, opset=17, **weights):
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} g {signature} {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def run(model, **feeds):
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, feeds)[0]


@pytest.mark.parametrize("shape", [(8, 64), (8, 33), (8, 16, 3, 3), (8, 5, 3, 3), (8, 1, 3, 3)])
def test_no_two_neighbouring_weights_saturate_16_bits(draw, shape):
    weights = draw(*shape)
    weights[0], weights[1] = 0, 1
    rounded = round_weights(weights)
    steps = np.abs(rounded.restore() - weights).reshape(8, -1) / rounded.scales[:, None]
    assert steps.max() < 0.501
    # onnxruntime lays a kernel out with its input channels last.
    rows = np.moveaxis(rounded.integers, 1, -1).reshape(8, -1).astype(int)
    pairs = np.pad(rows, [(0, 0), (0, rows.shape[1] % 2)]).reshape(8, -1, 2)
    assert 255 * max(pairs.clip(0).sum(2).max(), (-pairs).clip(0).sum(2).max()) < 2**15


@pytest.mark.parametrize("inputs", [5, 6, 64])
def test_this_cpu_sums_the_largest_inputs_exactly(draw, compare, inputs):
    """Each input is 0 or 255, and the weights are whole numbers, so only the output is rounded."""
    weights = round_weights(draw(16, inputs, 3, 3)).integers.astype(np.float32)
    signature = f"(float[N, {inputs}, 6, 6] x) => (float[N, 16, 4, 4] y)"
    x = (draw(4, inputs, 6, 6) > -1).astype(np.float32)
    assert compare(make_model(signature, "y = Conv(x, w)", w=weights), x)[1] < 0.01


def test_a_yolo_block_stays_in_8_bits_and_its_boxes_do_not(draw, compare):
    body = """
        a = Conv(x, first)
        gate = Sigmoid(a)
        silu = Mul(a, gate)
        left, right = Split <axis = 1> (silu)
        b = Conv <pads = [1, 1, 1, 1]> (right, second)
        sum = Add(b, right)
        pooled = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (sum)
        joined = Concat <axis = 1> (left, sum, pooled)
        large = Resize <mode = "nearest"> (joined, "", twice)
        c = Conv(large, third)
        logits = Conv(c, head)
        odds = Softmax <axis = 1> (logits)
        y = Conv(odds, bins)
    """
    model = make_model(
        "(float[N, 8, 6, 6] x) => (float[N, 1, 12, 12] y)",
        body,
        first=draw(16, 8, 1, 1) / 3,
        second=draw(8, 8, 3, 3) / 8,
        third=draw(8, 24, 1, 1) / 5,
        head=draw(4, 8, 1, 1) / 3,
        bins=np.arange(4, dtype=np.float32).reshape(1, 4, 1, 1),
        twice=np.float32([1, 1, 2, 2]),
    )
    int8, error = compare(model, draw(4, 8, 6, 6))
    ran = optimized_operators(int8)
    assert error < 0.02
    assert [op for op in ran if op.endswith("Conv")] == ["QLinearConv"] * 3 + ["Conv"] * 2
    assert ran.count("QuantizeLinear") == ran.count("DequantizeLinear") == 1


def test_a_mobilenet_block_fuses_its_saturated_relu6(draw, compare):
    body = """
        a = Conv(x, wide)
        b = Clip(a, zero, six)
        c = Conv <group = 16, pads = [1, 1, 1, 1]> (b, depthwise)
        d = Clip(c, zero, six)
        e = Conv(d, narrow)
        sum = Add(e, x)
        f = Conv(sum, wide)
        y = Conv(f, narrow)
    """
    model = make_model(
        "(float[N, 8, 6, 6] x) => (float[N, 8, 6, 6] y)",
        body,
        wide=draw(16, 8, 1, 1),
        depthwise=draw(16, 1, 3, 3),
        narrow=draw(8, 16, 1, 1),
        zero=np.array(0, np.float32),
        six=np.array(6, np.float32),
    )
    int8, error = compare(model, draw(4, 8, 6, 6))
    ran = optimized_operators(int8)
    assert error < 0.04
    assert ran.count("QLinearConv") == 4 and ran.count("DequantizeLinear") == 1


@pytest.mark.parametrize("groups", [1, 2, 16])
def test_inputs_far_from_zero_do_not_shift_the_outputs(draw, compare, groups):
    """The weights of each output add up to nothing, and so their errors would be all it shows."""
    weights = draw(16, 16 // groups, 3, 3)
    weights -= weights.mean((1, 2, 3), keepdims=True)
    signature = "(float[N, 16, 8, 8] x) => (float[N, 16, 6, 6] y)"
    model = make_model(signature, f"y = Conv <group = {groups}> (x, w)", w=weights)
    assert compare(model, 10 + draw(8, 16, 8, 8))[1] < 0.025


@pytest.mark.parametrize("layer", ["Conv <group = 2> (x, kernel)", "MatMul(x, matrix)"])
def test_an_outlier_channel_leaves_the_others_their_levels(draw, compare, layer):
    is_dense = "MatMul" in layer
    x, kernel, matrix = draw(64, 16, 16), draw(16, 8, 1), draw(16, 16)
    x.swapaxes(1, 1 + is_dense)[:, 11] *= 100
    kernel[8:, 3] /= 100
    matrix[11] /= 100
    signature = "(float[N, 16, 16] x) => (float[N, 16, 16] y)"
    model = make_model(signature, f"y = {layer}", kernel=kernel, matrix=matrix)
    assert compare(model, x)[1] < 0.1


@pytest.mark.parametrize("bias_shape", [(), (1,), (6,), (1, 6)])
def test_gemm_keeps_its_factors_and_a_bias_beside_tiny_weights(draw, compare, bias_shape):
    weights = draw(6, 8)
    weights[0] *= 1e-9
    body = "y = Gemm <alpha = 2.0, beta = 3.0, transB = 1> (x, w, b)"
    bias = np.array(1 + draw(*bias_shape))
    model = make_model("(float[N, 8] x) => (float[N, 6] y)", body, w=weights, b=bias)
    assert compare(model, draw(32, 8))[1] < 0.02


@pytest.mark.parametrize("opset", [11, 17, 20])
def test_each_token_has_its_own_scale(draw, tmp_path, opset):
    body = """
        q = MatMul(x, w)
        y = Add(q, b)
        k = Transpose <perm = [0, 2, 1]> (x)
        scores = MatMul(y, k)
    """
    signature = "(float[N, T, 32] x) => (float[N, T, 32] y, float[N, T, T] scores)"
    model = make_model(signature, body, opset, w=(w := draw(32, 32)), b=(b := draw(32)))
    int8, counts = quantize(model, [{"x": draw(1, 9, 32)}], tmp_path, are_real=False, optimize=True)
    assert (counts.static, counts.per_token) == (0, 1)
    x = draw(2, 4, 32) * np.float32([0, 1, 1e3, 1e6])[:, None]
    errors = np.linalg.norm(run(int8, x=x) - (x @ w + b), axis=2)
    assert (errors <= 0.02 * np.linalg.norm(x @ w, axis=2)).all()


def test_fixed_scales_are_not_taken_from_made_up_data(draw, tmp_path):
    model = make_model("(float[N, 4] x) => (float[N, 4] y)", "y = MatMul(x, w)", w=draw(4, 4))
    with pytest.raises(ModelError, match="needs --calibrate"):
        quantize(model, [{"x": draw(2, 4)}], tmp_path, are_real=False, optimize=True)


@pytest.mark.parametrize(
    "between",
    [
        "AveragePool <kernel_shape = [2, 2], dilations = [1, 1]> (a)",
        "AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1, "
        "count_include_pad = 1> (a)",
        'Resize <mode = "cubic"> (a, "", scales)',
    ],
)
def test_what_the_integer_kernels_get_wrong_stays_float32(draw, compare, between):
    model = make_model(
        "(float[N, 8, 5, 5] x) => (float[N, 8, H, W] y)",
        f"c = Conv(x, w) a = Relu(c) b = {between} d = Conv(b, w) y = Conv(d, w)",
        opset=19,
        w=draw(8, 8, 1, 1),
        scales=np.float32([1, 1, 2, 2]),
    )
    x = draw(4, 8, 5, 5)
    # onnx's evaluator counts the cells past the edge too, unlike torch and onnxruntime's float32.
    want = run(model, x=x)
    got = run(compare(model, x)[0], x=x)
    assert np.linalg.norm(got - want) < 0.03 * np.linalg.norm(want)
