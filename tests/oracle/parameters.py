"""Fills every parameter of a DL4J network with seeded values, none of them zero."""

from __future__ import annotations

import math

import numpy as np

from .jvm import JavaObject
from .network import Arrays, Graph, Stack, is_graph

_POSITIVE = {"gamma", "g", "var"}
_BIASES = {"b", "fb", "bb", "bF", "bB", "vb", "bias", "beta", "mean"}


def fill(java: JavaObject, rng: np.random.Generator, *, gain: float = 1.2) -> None:
    if not java.numParams():
        return
    table = java.paramTable()
    if sum(view.length() for view in table.values()) != java.numParams():
        # Some wrappers and vertices leave their parameters out of the table.
        everything = java.params()
        everything.assign(rng.normal(0, 0.4, everything.shape()))
    for key in sorted(table):
        layer, _, name = key.rpartition("_")
        shape = table[key].shape()
        if name in _POSITIVE:
            values = rng.uniform(0.6, 1.5, shape)
        elif name == "log10stdev":
            values = rng.uniform(-0.15, 0.15, shape)
        elif name in _BIASES:
            values = rng.normal(0, 0.3, shape)
        else:
            fan_in = _fan_in(shape, depthwise=name == "W" and f"{layer}_pW" in table)
            values = rng.standard_normal(shape, np.float32) * np.float32(gain / math.sqrt(fan_in))
        table[key].assign(np.asarray(values))


def calibrate(java: JavaObject, inputs: Arrays, rng: np.random.Generator) -> None:
    """Set batch statistics to the scale of what reaches them, as training would.

    Without this, residual sums double the variance at each of fifty blocks.
    """
    table = java.paramTable()
    normalized = [key.removesuffix("_mean") for key in table if key.endswith("_mean")]
    if not normalized:
        return
    if is_graph(java):
        activations = Graph(java).feed_forward(inputs, {}, train=True)
        sources = java.getConfiguration().getVertexInputs()
        reaching = {name: (inputs | activations)[sources[name][0]] for name in normalized}
    else:
        activations = Stack(java).feed_forward(inputs, {}, train=True)
        before = [inputs["input"], *activations.values()]
        reaching = {index: before[int(index)] for index in normalized}
    for name, x in reaching.items():
        shape = table[f"{name}_mean"].shape()
        scale = float(np.sqrt(np.mean(np.square(x))))
        deviation = scale * rng.uniform(0.9, 1.3, shape)
        table[f"{name}_mean"].assign(rng.normal(0, 0.2 * scale, shape))
        if f"{name}_var" in table:
            table[f"{name}_var"].assign(deviation**2)
        else:
            table[f"{name}_log10stdev"].assign(np.log10(deviation))


def _fan_in(shape: list[int], *, depthwise: bool) -> float:
    """Exact for matrices and plain 2D convolutions, and near enough for the other layouts."""
    if depthwise:
        return math.prod(shape[2:])
    if len(shape) <= 2:
        return math.prod(shape[:1])
    return math.prod(shape[1:]) if len(shape) > 3 else math.prod(shape) ** (2 / 3)
