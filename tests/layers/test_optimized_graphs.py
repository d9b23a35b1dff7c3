"""What onnxruntime really runs. The numbers are checked by the cases, and here for scalings."""

import numpy as np
import onnx
import pytest

import ndserve
from ndserve import layers
from ndserve.core.source import Variant
from ndserve.formats.network import make_blueprint
from tests.layers.harness import assert_close
from tests.support.graphs import optimized_operators, random_stack

ARITHMETIC = {"Add", "Sub", "Mul", "Div"}


def served(network, settings=None):
    graph = make_blueprint(network, settings or {}).source.graph(Variant())
    return optimized_operators(onnx.load_from_string(graph.model))


def test_a_detectors_body_is_only_convolutions_and_pools():
    def block(width):
        convolution = layers.Conv2D(width, 3, mode="same", has_bias=False)
        return [convolution, layers.BatchNormalization(), layers.ActivationLayer("leakyrelu")]

    pool = layers.Pooling2D(mode="same")
    head = [layers.Conv2D(16, 1), layers.Yolo2Output(((1, 1), (2, 2)))]
    ran = served(random_stack([*block(16), pool, *block(32), *head], (3, None, None)))
    ran = [op.replace("Fused", "") for op in ran if op != "Shape"]
    assert ran[:4] == ["Conv", "MaxPool", "Conv", "Conv"]
    assert [op for op in ran if op in ARITHMETIC] == ["Mul"]


def test_stacked_recurrent_layers_stay_time_major():
    stack = [layers.GravesLSTM(4), layers.Bidirectional(layers.LSTM(4), "add"), layers.SimpleRnn(4)]
    ran = served(random_stack([*stack, layers.RnnOutput(2)], (3, None)))
    assert [op for op in ran if op in ("Transpose", "LSTM", "RNN")] == [
        "Transpose", "LSTM", "LSTM", "RNN", "Transpose",
    ]  # fmt: skip


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("mode", ["concat", "add", "mul", "average"])
@pytest.mark.parametrize("cell", [layers.LSTM, layers.GravesLSTM, layers.SimpleRnn])
def test_both_directions_are_one_operator(cell, mode, channels_last):
    layer = layers.Bidirectional(cell(4, channels_last=channels_last), mode)
    ran = served(random_stack([layer], (None, 3) if channels_last else (3, None)))
    assert ran.count("LSTM") + ran.count("RNN") == 1
    assert not {"Slice", "Scan", "Shape"} & {*ran}


def test_graves_bidirectional_is_one_operator():
    ran = served(random_stack([layers.GravesBidirectionalLSTM(4)], (3, None)))
    assert [op for op in ran if op != "Transpose"] == ["LSTM", "ReduceSum"]


def test_ends_of_a_free_axis_need_no_arithmetic():
    stack = [layers.Cropping1D((1, 2)), layers.LastTimeStep(layers.LSTM(4))]
    ran = served(random_stack(stack, (3, None)))
    assert sorted(ran) == ["Gather", "LSTM", "Slice", "Squeeze", "Transpose"]


FIRST_LAYERS = {
    "dense": ([layers.Dense(4)], (3,)),
    "padded convolution": ([layers.Conv2D(4, 3, mode="same")], (3, 5, 5)),
    "lstm": ([layers.LSTM(4)], (3, 5)),
    "bidirectional": ([layers.Bidirectional(layers.SimpleRnn(4))], (3, 5)),
}


@pytest.mark.parametrize("target", [(0, 1), (-1, 1)])
@pytest.mark.parametrize(("stack", "shape"), FIRST_LAYERS.values(), ids=FIRST_LAYERS)
def test_a_scalings_division_goes_into_the_first_weights(stack, shape, target):
    # A feature far from zero beside its spread is what a fold into the bias would get wrong.
    least, most = np.array([0, -2, 2**20]), np.array([255, 0.5, 2**20 + 8])
    section = {"min": least.tolist(), "max": most.tolist(), "range": target}
    network, settings = random_stack(stack, shape), {"inputs": {"input": section}}
    steps = [op for op in served(network, settings) if op in ARITHMETIC]
    assert steps == (["Sub", "Add"] if target[0] else ["Sub"])

    least, spread = (v.reshape(3, *[1] * (len(shape) - 1)) for v in (least, most - least))
    x = (least + spread * np.random.default_rng(0).random((2, *shape))).astype(np.float32)
    scaled = (x - least.astype(float)) / spread * (target[1] - target[0]) + target[0]
    got = ndserve.load(network, settings=settings).predict(x)["output"]
    assert_close(got, ndserve.load(network).predict(scaled)["output"], 2e-6)


@pytest.mark.parametrize(
    ("stack", "shape", "most", "steps"),
    [
        ([layers.Flatten(), layers.Dense(4)], (3, 2, 2), 255, []),
        ([layers.Flatten(), layers.Dense(4)], (3, 2, 2), [1, 2, 4], ["Div"]),
        ([layers.DepthwiseConv2D(3, 1)], (3, 2, 2), [1, 2, 4], ["Div"]),
        # Axis 1 is time here, and not the features.
        ([layers.LSTM(4, channels_last=True)], (3, 3), [1, 2, 4], ["Div"]),
    ],
)
def test_a_division_stays_unless_it_lines_up_with_the_weights(stack, shape, most, steps):
    network, settings = random_stack(stack, shape), {"inputs": {"input": {"min": 0, "max": most}}}
    assert [op for op in served(network, settings) if op in ARITHMETIC] == steps
    x = np.random.default_rng(0).random((2, *shape), np.float32)
    scaled = x / np.reshape(most, (-1, *[1] * (len(shape) - 1)))
    got = ndserve.load(network, settings=settings).predict(x)["output"]
    assert_close(got, ndserve.load(network).predict(scaled)["output"], 2e-6)
