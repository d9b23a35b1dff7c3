"""Deconvolution, batch normalization and the output activations, each from its definition."""

import numpy as np
import pytest

from ndserve import layers
from tests.transforms.gradients.behaviours import assert_close, backward, drawn, gradient

layouts = pytest.mark.parametrize("channels_last", [False, True])


def arranged(x, channels_last):
    return np.moveaxis(x, 1, -1) if channels_last else x


def test_deconvolution_by_hand():
    """[1, 2] spread by [3, 4] is [1*3, 1*4 + 2*3, 2*4] + b."""
    layer = layers.Deconv2D(n_out=1, kernel_size=(1, 2), name="up")
    weights = {"up/W": [[[[3, 4]]]], "up/b": [9]}
    got = backward(
        [layer], [[[[1, 2]]]], [[[[1, 10, 100]]]], weights=weights, wrt=["input", *weights]
    )
    assert {name: g.ravel().tolist() for name, g in got.items()} == {
        "input": [43, 430],
        "up/W": [21, 210],
        "up/b": [111],
    }


def check_deconvolution(kind, stored, kernel, geometry, *, has_bias, channels_last):
    """Cell i of the input, times tap k, lands on cell i * stride + k * dilation - padding."""
    axes = len(kernel)
    x, w, b = drawn(2, 3, *(3, 4, 2)[:axes]), drawn(3, 2, *kernel) / 3, drawn(2) * has_bias
    stride, dilation = geometry.get("stride", 1), geometry.get("dilation", 1)
    extent, span = np.array(x.shape[2:]), (np.array(kernel) - 1) * dilation + 1
    same = geometry.get("mode") == "same"
    padding = (span - stride) // 2 if same else geometry.get("padding", 0)
    size = extent * stride if same else (extent - 1) * stride + span - 2 * padding
    links = [
        ((..., *cell), (..., *tap), (..., *target))
        for cell in np.ndindex(*extent)
        for tap in np.ndindex(kernel)
        if ((target := np.array(cell) * stride + np.array(tap) * dilation - padding) >= 0).all()
        and (target < size).all()
    ]
    z = np.zeros((2, 2, *size)) + b.reshape(2, *[1] * axes)
    for cell, tap, target in links:
        z[target] += x[cell] @ w[tap]
    epsilon = drawn(*z.shape)
    delta, of_x, of_w = epsilon * (1 - np.tanh(z) ** 2), np.zeros_like(x), np.zeros_like(w)
    for cell, tap, target in links:
        of_x[cell] += delta[target] @ w[tap].T
        of_w[tap] += x[cell].T @ delta[target]

    weights = {"up/W": w.transpose(stored)}
    want = {"input": arranged(of_x, channels_last), "up/W": of_w.transpose(stored)}
    if has_bias:
        weights["up/b"], want["up/b"] = b, delta.sum((0, *range(2, 2 + axes)))
    fields = {"has_bias": has_bias, "channels_last": channels_last, "activation": "tanh"}
    layer = kind(n_out=2, kernel_size=kernel, name="up", **fields, **geometry)
    x, epsilon = arranged(x, channels_last), arranged(epsilon, channels_last)
    got = backward([layer], x, epsilon, weights=weights, wrt=list(want))
    for name in want:
        assert_close(got[name], want[name], what=name)


deconvolutions = pytest.mark.parametrize(
    ("geometry", "has_bias"),
    [
        ({}, True),
        ({"stride": 2, "padding": 1, "dilation": 2}, False),
        ({"stride": 2, "mode": "same"}, True),
    ],
    ids=["plain", "strided, padded and dilated, no bias", "same"],
)


@layouts
@deconvolutions
def test_deconvolution_2d_gives_input_weights_and_bias(geometry, has_bias, channels_last):
    options = {"has_bias": has_bias, "channels_last": channels_last}
    check_deconvolution(layers.Deconv2D, (0, 1, 2, 3), (3, 4), geometry, **options)


@layouts
@deconvolutions
def test_deconvolution_3d_gives_input_weights_and_bias(geometry, has_bias, channels_last):
    options = {"has_bias": has_bias, "channels_last": channels_last}
    check_deconvolution(layers.Deconv3D, (2, 3, 4, 1, 0), (3, 2, 4), geometry, **options)


_STORED = {"bn/gamma": [2, -3], "bn/beta": [5, 7], "bn/mean": [1, -1], "bn/var": [3.5, 0.5]}
_LEARNED = ["input", "bn/gamma", "bn/beta"]


def test_batch_normalization_with_stored_statistics_scales_each_channel():
    """With eps, the deviations are 2 and 1."""
    layer = layers.BatchNormalization(eps=0.5, name="bn")
    got = backward([layer], [[3, 0], [7, 2]], [[1, 2], [3, 4]], weights=_STORED, wrt=_LEARNED)
    assert_close(got["input"], np.array([[1, -6], [3, -12]]))
    assert_close(got["bn/gamma"], np.array([1 * 1 + 3 * 3, 2 * 1 + 4 * 3]))
    assert_close(got["bn/beta"], np.array([4, 6]))


def by_the_batch(x, epsilon, eps):
    """For a gamma of 1: the input's gradient, then gamma's and beta's."""
    axes = (0, *range(2, x.ndim))
    deviation = np.sqrt(x.var(axes, keepdims=True) + eps)
    standard = (x - x.mean(axes, keepdims=True)) / deviation
    by_mean, by_variance = (a.mean(axes, keepdims=True) for a in (epsilon, epsilon * standard))
    of_x = (epsilon - by_mean - standard * by_variance) / deviation
    return of_x, (epsilon * standard).sum(axes), epsilon.sum(axes)


@layouts
@pytest.mark.parametrize("shape", [(5, 2), (3, 2, 4, 5)], ids=["rows", "images"])
def test_batch_normalization_with_the_batchs_statistics_goes_through_them(shape, channels_last):
    x, epsilon = 3 * drawn(*shape) + 1, np.cos(drawn(*shape))
    of_x, of_gamma, of_beta = by_the_batch(x, epsilon, 0.5)
    layer = layers.BatchNormalization(eps=0.5, channels_last=channels_last, name="bn")
    x, epsilon = arranged(x, channels_last), arranged(epsilon, channels_last)
    got = backward([layer], x, epsilon, weights=_STORED, wrt=_LEARNED, batch_statistics=True)
    gamma = np.reshape(_STORED["bn/gamma"], (2, *[1] * (len(shape) - 2)))
    assert_close(got["input"], arranged(gamma * of_x, channels_last))
    assert_close(got["bn/gamma"], of_gamma)
    assert_close(got["bn/beta"], of_beta)


def test_batch_normalization_without_gamma_and_beta_still_goes_through_the_statistics():
    x, epsilon = drawn(5, 2), np.cos(drawn(5, 2))
    layer = layers.BatchNormalization(lock_gamma_beta=True, name="bn")
    weights = {name: _STORED[name] for name in ("bn/mean", "bn/var")}
    got = backward([layer], x, epsilon, weights=weights, batch_statistics=True)
    assert_close(got["input"], by_the_batch(x, epsilon, layer.eps)[0])


@layouts
def test_yolo_goes_back_through_each_fields_own_activation(channels_last):
    """At zero a sigmoid has the slope 1/4, a size its prior, and two classes are even."""
    layer = layers.Yolo2Output(priors=((2, 3), (5, 7)), channels_last=channels_last)
    epsilon = arranged(np.reshape([4, 8, 1, 2, 12, 10, 2] * 2, (1, 14, 1, 1)), channels_last)
    got = gradient(layer, np.zeros(epsilon.shape), epsilon).reshape(2, 7)
    assert_close(got, np.array([[1, 2, 2, 6, 3, 2, -2], [1, 2, 5, 14, 3, 2, -2]]))
