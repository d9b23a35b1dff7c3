"""DL4J's activations. Each keyword is a field of the class, with DL4J's default."""

import dataclasses

import numpy as np


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _relu(x, max=None, threshold=0.0, negative_slope=0.0):
    y = np.where(x >= threshold, x, negative_slope * (x - threshold))
    return y if max is None else np.minimum(y, max)


def _elu(x, alpha=1.0):
    return np.where(x >= 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _gelu(x, precise=False):
    if precise:
        # libnd4j cubes the constant along with x.
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + (0.044715 * x) ** 3)))
    return x * sigmoid(1.702 * x)


def _rational_tanh(x):
    y = 2 * x / 3
    return 1.7159 * np.sign(y) * (1 - 1 / (1 + np.abs(y) + y**2 + 1.41645 * y**4))


ACTIVATIONS = {
    "cube": lambda x: x**3,
    "elu": _elu,
    "gelu": _gelu,
    "hardsigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "identity": lambda x: x,
    "leakyrelu": lambda x, alpha=0.01: np.where(x >= 0, x, alpha * x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "rationaltanh": _rational_tanh,
    "rectifiedtanh": lambda x: np.maximum(0, np.tanh(x)),
    "relu": _relu,
    "relu6": lambda x: np.clip(x, 0, 6),
    "rrelu": lambda x, l=1 / 8, u=1 / 3: np.maximum(x, (l + u) / 2),  # noqa: E741 (DL4J's name)
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "sigmoid": sigmoid,
    "softmax": softmax,
    "softplus": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "swish": lambda x: x * sigmoid(x),
    "tanh": np.tanh,
    "thresholdedrelu": lambda x, theta=1.0: np.where(x > theta, x, 0),
}


def activate(activation, x):
    """Apply an activation that is given as an object or by name."""
    if isinstance(activation, str):
        return ACTIVATIONS[activation.lower()](x)
    return ACTIVATIONS[type(activation).__name__.lower()](x, **dataclasses.asdict(activation))
