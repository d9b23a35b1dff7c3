"""Numbers worked out on paper, which hold the layers and the reference alike."""

import math

import numpy as np
import pytest

import ndserve
from ndserve import layers as L
from ndserve.layers import activations as A
from tests import reference

from .case import label
from .harness import DEVICE, assert_close


def worked(layer, row, expected, mask=None, **weights):
    """One row of input and of output. Weights are given flat, in C order."""
    return pytest.param(layer, row, expected, mask, weights, id=label(layer))


RUNNING_SUM = L.SimpleRnn(1, "identity")
SUMS = {"W": [1], "RW": [1], "b": [0]}
# Over 1, 2, 3 the forward half gives 1, 3, 6 and the backward half 60, 50, 30.
BOTH_SUMS = {"fW": [1], "fRW": [1], "fb": [0], "bW": [10], "bRW": [1], "bb": [0]}
STEPS = [[1, 2, 3]]
FOUR = [[1, 2, 3, 4]]
SQUARE = [[[1, 2], [3, 4]]]

WORKED = [
    worked(L.Bidirectional(RUNNING_SUM), STEPS, [[1, 3, 6], [60, 50, 30]], **BOTH_SUMS),
    worked(L.Bidirectional(RUNNING_SUM, "add"), STEPS, [[61, 53, 36]], **BOTH_SUMS),
    worked(L.Bidirectional(RUNNING_SUM, "mul"), STEPS, [[60, 150, 180]], **BOTH_SUMS),
    worked(L.Bidirectional(RUNNING_SUM, "average"), STEPS, [[30.5, 26.5, 18]], **BOTH_SUMS),
    worked(L.Bidirectional(L.LastTimeStep(RUNNING_SUM)), STEPS, [6, 60], **BOTH_SUMS),
    worked(L.LastTimeStep(L.Bidirectional(RUNNING_SUM)), STEPS, [6, 30], **BOTH_SUMS),
    # The bias is added at each step, and a masked step resets the state.
    worked(RUNNING_SUM, FOUR, [[1.5, 0, 3.5, 8]], [1, 0, 1, 1], W=[1], RW=[1], b=[0.5]),
    worked(L.MaskZero(RUNNING_SUM), [[1, 0, 3, 4]], [[1, 0, 3, 7]], **SUMS),
    # Candidate 2, forget 3, output 5, input 7: c is 14 and then 3 * 14 + 14.
    worked(
        L.LSTM(1, "identity", gate_activation="identity"),
        [[1, 1]],
        [[70, 280]],
        W=[2, 3, 5, 7],
        RW=[0, 0, 0, 0],
        b=[0, 0, 0, 0],
    ),
    # Peepholes forget 1, output 2, input 3: c is 1 and then 2 * 1 + 4, and h is (1 + 2c) * c.
    worked(
        L.GravesLSTM(1, "identity", gate_activation="identity"),
        [[1, 1]],
        [[3, 78]],
        W=[1, 1, 1, 1],
        RW=[0, 0, 0, 0, 1, 2, 3],
        b=[0, 0, 0, 0],
    ),
    worked(L.Pooling1D("max", 2, padding=1), [[-1, -2, -3, -4]], [[-1, -2, -4]]),
    worked(L.Pooling1D("avg", 2, padding=1), FOUR, [[1, 2.5, 4]]),
    worked(
        L.Pooling1D("avg", 2, padding=1, avg_pool_include_pad_in_divisor=True),
        FOUR,
        [[0.5, 2.5, 2]],
    ),
    worked(L.Pooling1D("pnorm", 2), [[3, -4, 5, 12]], [[5, 13]]),
    worked(L.Conv1D(1, 2, dilation=2, has_bias=False), FOUR, [[31, 42]], W=[1, 10]),
    worked(L.Conv1D(1, 2, padding=1), STEPS, [[110, 121, 132, 103]], W=[1, 10], b=[100]),
    worked(L.Conv1D(1, 2, mode="same", has_bias=False), STEPS, [[21, 32, 3]], W=[1, 10]),
    worked(L.Conv1D(1, 2, mode="causal", has_bias=False), STEPS, [[10, 21, 32]], W=[1, 10]),
    worked(L.Conv3D(1, (2, 1, 1)), [[[[1]], [[2]]]], [[[[121]]]], W=[1, 10], b=[100]),
    worked(
        L.DepthwiseConv2D(4, 1),
        [[[1]], [[10]]],
        [[[1.1]], [[2.2]], [[30.3]], [[40.4]]],
        W=[1, 2, 3, 4],
        b=[0.1, 0.2, 0.3, 0.4],
    ),
    # The middle channels are 1, 3, 20 and 40.
    worked(
        L.SeparableConv2D(1, 1, depth_multiplier=2),
        [[[1]], [[10]]],
        [[[227.5]]],
        W=[1, 2, 3, 4],
        pW=[1, 2, 3, 4],
        b=[0.5],
    ),
    worked(L.Deconv2D(1, (1, 2), has_bias=False), [[[1, 2]]], [[[1, 12, 20]]], W=[1, 10]),
    worked(
        L.VariationalAutoencoder(1, (1,)), [2], [37], e0W=[3], e0b=[1], pZXMeanW=[5], pZXMeanb=[2]
    ),
    worked(L.BatchNormalization(eps=1), [7], [11], gamma=[4], beta=[1], mean=[2], var=[3]),
    worked(
        L.BatchNormalization(eps=21, use_log_std=True),
        [24],
        [9],
        gamma=[4],
        beta=[1],
        mean=[2],
        log10stdev=[1],
    ),
    worked(L.GlobalPooling("avg"), FOUR, [2.5], [1, 0, 0, 1]),
    # The divisor is the sum of the mask as given, which is 1, though it leaves two cells.
    worked(L.GlobalPooling("avg"), SQUARE, [7], [[[0], [1]]]),
    worked(L.GlobalPooling("sum", channels_last=True), [[1, 2], [3, 4], [5, 6]], [6, 8], [1, 0, 1]),
    worked(L.ReverseTimeSeries("input"), FOUR, [[3, 0, 1, 0]], [1, 0, 1, 0]),
    worked(L.LastStep("input"), FOUR, [3], [1, 0, 1, 0]),
    worked(L.Subset(1, 2), [1, 2, 3, 4], [2, 3]),
    worked(L.PoolHelper(), SQUARE, [[[4]]]),
    worked(L.SpaceToDepth(2), SQUARE, [[[1]], [[2]], [[3]], [[4]]]),
    worked(L.ActivationLayer(A.RReLU(0.2, 0.4)), [-1, 0.1, 2], [0.3, 0.3, 2]),
    worked(L.ActivationLayer(A.ReLU(3, 1, 0.5)), [-1, 2, 5], [-1, 2, 3]),
    worked(L.ActivationLayer("leakyrelu"), [-100, 2], [-1, 2]),
    worked(L.ActivationLayer("hardsigmoid"), [-3, 1, 3], [0, 0.7, 1]),
    worked(
        L.Yolo2Output(((2.0, 3.0),)),
        np.reshape([0, 0, 0, math.log(2), 0, 0, math.log(3)], (7, 1, 1)),
        np.reshape([0.5, 0.5, 2, 6, 0.5, 0.25, 0.75], (7, 1, 1)),
    ),
]


@pytest.mark.parametrize(("layer", "row", "expected", "mask", "weights"), WORKED)
def test_layer_and_reference_give_the_worked_numbers(layer, row, expected, mask, weights):
    network = ndserve.Network.stack([layer], np.shape(row))
    shaped = {
        name: np.reshape(weights[name.removeprefix("layer0/")], shape)
        for name, shape in network.weight_shapes.items()
    }
    network.set_weights(shaped)
    feeds = {"input": np.array([row])} | ({"input_mask": np.array([mask])} if mask else {})
    expected = np.array([expected], np.float64)
    by_reference = reference.run_stack([layer], shaped, feeds)["output"]
    np.testing.assert_allclose(by_reference, expected, rtol=1e-12, strict=True)
    assert_close(ndserve.load(network, device=DEVICE).predict(feeds)["output"], expected)


def test_folded_rows_go_step_by_step_and_are_not_batched():
    model = ndserve.load(ndserve.Network.stack([L.RnnToFeedForward()], (1, 2)), device=DEVICE)
    assert model.predict([[[1, 2]], [[10, 20]]])["output"].tolist() == [[1], [10], [2], [20]]
    assert not model.metadata["batching"]


def test_independent_rows_are_batched():
    network = ndserve.Network.stack([L.Conv1D(2, 2), L.LSTM(3), L.GlobalPooling()], (4, None))
    network.randomize_weights()
    assert ndserve.load(network, device=DEVICE).metadata["batching"]
