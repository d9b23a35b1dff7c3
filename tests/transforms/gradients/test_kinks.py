"""Where the calculus leaves a choice, gradients follow DL4J, and nothing dead turns into NaN."""

import numpy as np
import pytest

import ndserve
from ndserve import layers as L
from ndserve.layers import activations as A
from tests.support.graphs import random_stack
from tests.transforms.gradients.foreign import load_row
from tests.transforms.gradients.operators import row


def gradient(layers, x, epsilon=None, mask=None):
    model = ndserve.load(random_stack(layers, np.shape(x)[1:]))
    inputs = {"input": x} if mask is None else {"input": x, "input_mask": mask}
    ones = np.ones_like(model.predict(inputs)["output"])
    return model.backward(inputs, ones if epsilon is None else epsilon)["input"]


@pytest.mark.parametrize(
    ("activation", "points", "slopes"),
    [
        (A.ReLU(), [0], [0]),
        (A.LeakyReLU(0.25), [-1, 0], [0.25, 1]),
        (A.ReLU6(), [0, 3, 6], [0, 1, 0]),
        (A.HardTanh(), [-1, 0, 1, 1.5], [1, 1, 1, 0]),
        (A.HardSigmoid(), [-2.5, 2.5, 3], [0.2, 0.2, 0]),
        (A.ThresholdedReLU(2), [2, 3], [0, 1]),
        (A.ELU(0.5), [0], [1]),
        (A.SELU(), [0], [1.6732632 * 1.050701]),
        (A.RectifiedTanh(), [0], [0]),
        (A.RationalTanh(), [0], [1.7159 * 2 / 3]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_slopes_at_kinks(activation, points, slopes):
    np.testing.assert_allclose(gradient([L.ActivationLayer(activation)], [points]), [slopes], 1e-6)


@pytest.mark.parametrize("layer", [L.Pooling2D("max", (2, 3)), L.GlobalPooling()], ids=type)
def test_the_first_of_equal_maxima_takes_all(layer):
    got = gradient([layer], [[[[1, 0, 5], [5, 5, 2]]]])
    assert got.tolist() == [[[[0, 0, 1], [0, 0, 0]]]]


@pytest.mark.parametrize("activation", ["identity", "relu", "leakyrelu"])
@pytest.mark.parametrize("kernel", [(2, 2), (3, 2)])
@pytest.mark.parametrize("sizes", [(7, 5), (None, None)])
def test_each_window_among_many_ties_has_one_winner(activation, kernel, sizes):
    stack = [L.ActivationLayer(activation, name="before"), L.Pooling2D("max", kernel)]
    model, random = ndserve.load(random_stack(stack, (3, *sizes))), np.random.default_rng(0)
    x = random.integers(-2, 2, (2, 3, 7, 5)).astype(np.float32)
    epsilon, expected = random.normal(size=(2, 3, 7 // kernel[0], 2)), np.zeros(x.shape)
    slopes = {"identity": 1, "relu": x > 0, "leakyrelu": np.where(x < 0, 0.01, 1)}[activation]
    for image, channel, *place in np.ndindex(epsilon.shape):
        cells = (
            image,
            channel,
            *(slice(k * i, k * i + k) for i, k in zip(place, kernel, strict=True)),
        )
        expected[cells].flat[(x * slopes)[cells].argmax()] = epsilon[image, channel, *place]
    np.testing.assert_allclose(model.backward(x, epsilon)["input"], expected * slopes, 1e-6)
    np.testing.assert_allclose(model.backward(x, epsilon, wrt="before")["before"], expected, 1e-6)


def test_a_window_of_padding_alone_passes_nothing_on():
    got = gradient([L.Pooling2D("max", 1, padding=1)], np.ones((2, 2, 2, 2)))
    assert (got == 1).all()
    assert not gradient([L.Pooling2D("max", 2)], np.full((2, 2, 2, 2), -np.inf)).any()


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (L.Pooling2D("pnorm", pnorm=3), (1, 2, 4, 4)),
        (L.GlobalPooling("pnorm"), (1, 2, 4)),
        (L.CapsuleStrength(), (1, 2, 4)),
    ],
    ids=type,
)
def test_a_norm_of_zeros_is_flat(layer, shape):
    assert not gradient([layer], np.zeros(shape)).any()


def test_masked_steps_get_zero_even_where_a_row_has_no_other():
    x, mask = np.random.default_rng(0).normal(size=(2, 3, 4)), [[1, 1, 0, 0], [0, 0, 0, 0]]
    for pooling in "max", "avg", "sum", "pnorm":
        stack = [L.SimpleRnn(3, has_layer_norm=True), L.GlobalPooling(pooling)]
        got = gradient(stack, x, mask=mask)
        assert np.isfinite(got).all() and got[0, :, :2].all(), pooling
        assert not got[0, :, 2:].any() and not got[1].any(), pooling


def test_a_box_that_overflows_spoils_no_other_gradient():
    x, confidence = np.zeros((2, 1, 6, 1, 1))
    x[0, 2], confidence[0, 4] = 500, 1
    assert gradient([L.Yolo2Output(((1, 1),))], x, confidence).ravel().tolist() == [0] * 4 + [
        0.25,
        0,
    ]


@pytest.mark.parametrize(
    ("branch", "slope"),
    [("Log(x)", 0.25), ("Sqrt(x)", 0.25), ("Div([16.0], x)", -1), ("Pow(x, [-0.5])", -1 / 16)],
)
def test_a_branch_that_is_not_taken_gives_no_nan(branch, slope, tmp_path):
    model = load_row(row(f"c = Greater(x, [0.0]) z = {branch} y = Where(c, z, x)", (3,)), tmp_path)
    np.testing.assert_allclose(model.backward([-1, 0, 4], np.ones(3))["x"], [1, 1, slope], 1e-6)
