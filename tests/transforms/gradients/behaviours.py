"""What the test_behaviours files share: one backward pass through a few layers."""

import numpy as np

import ndserve
from tests.layers.harness import DEVICE, assert_close

__all__ = ["assert_close", "backward", "counting", "drawn", "gradient"]


def counting(*shape):
    """1, 2, 3..., so that every value shows where it came from."""
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


def drawn(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32).astype(float)


def backward(layers, x, epsilon, *, mask=None, weights=None, wrt=("input",), **options):
    network = ndserve.Network.stack(layers, np.shape(x)[1:])
    network.set_weights(weights or {})
    inputs = {"input": x} if mask is None else {"input": x, "input_mask": mask}
    return ndserve.load(network, device=DEVICE).backward(inputs, epsilon, wrt=wrt, **options)


def gradient(layer, x, epsilon, mask=None):
    return backward([layer], x, epsilon, mask=mask)["input"]
