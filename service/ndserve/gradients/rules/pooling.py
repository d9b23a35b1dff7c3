"""Pooling over windows. Most global pooling is with the reductions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ndserve.gradients.rules.registry import rule, scattered
from ndserve.gradients.rules.windows import Ints, Window
from ndserve.gradients.values import INT64, Value


@rule("MaxPool")
def max_pool(
    g: Value,
    y: Value,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> Value:
    """In a tie the window's first cell takes all, in onnxruntime as in DL4J."""
    geometry = _geometry(kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    _, places = x.tape.node("MaxPool", [x], 2, **geometry)
    # Where a window holds only the lowest float, as padding does, its index points elsewhere.
    lowest = float(np.finfo(helper.tensor_dtype_to_np_dtype(x.dtype)).min)
    found = y.test("Greater", lowest)
    return scattered(g * found.cast(g.dtype), Value(x.tape, places, INT64) * found.cast(INT64), x)


@rule("AveragePool")
def average_pool(
    g: Value,
    y: Value,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = Window.between(x, g, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode or (not count_include_pad and (any(pads) or auto_pad.startswith("SAME"))):
        # The operator itself says what it divides each window by.
        ones, box = (g.full(1, 1, 1, *sizes) for sizes in (window.wide, kernel_shape))
        geometry = _geometry(kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
        means = ones.apply("AveragePool", count_include_pad=count_include_pad, **geometry)
        g = g * (means / window.gather(ones, box).apply("Max", 1))
    else:
        g = g / math.prod(kernel_shape)
    return _to_each_cell(g, x, window)


@rule("LpPool")
def lp_pool(
    g: Value,
    y: Value,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = Window.between(x, g, kernel_shape, strides, dilations, pads, auto_pad)
    return _through_norm(g, y, x, p, lambda shares: _to_each_cell(shares, x, window))


@rule("GlobalLpPool")
def global_lp_pool(g: Value, y: Value, x: Value, *, p: int = 2) -> Value:
    return _through_norm(g, y, x, p, lambda shares: shares)


def _through_norm(g: Value, y: Value, x: Value, p: int, spread: Callable[[Value], Value]) -> Value:
    shares = (g * y.apply("Pow", 1 - p)).unless(y.test("Equal", 0))
    return spread(shares) * x.apply("Abs").apply("Pow", p - 1) * x.apply("Sign")


def _to_each_cell(g: Value, x: Value, window: Window) -> Value:
    """Each cell of x gets the sum over the windows that hold it."""
    if list(window.kernel) == list(window.strides) == window.spans:
        scales = g.tape.constant([1, 1, *window.kernel], TensorProto.FLOAT)
        repeating = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return window.cropped(g.apply("Resize", None, scales, dtype=g.dtype, **repeating))
    box = g.full(1, 1, 1, *window.kernel)
    return window.spread(g.reshape(-1, 1, *window.narrow), box).reshape_as(x)


def _geometry(
    kernel: Ints, auto_pad: str, ceil_mode: int, dilations: Ints, pads: Ints, strides: Ints
) -> dict[str, Any]:
    lists = {"kernel_shape": kernel, "dilations": dilations, "pads": pads, "strides": strides}
    return {"auto_pad": auto_pad, "ceil_mode": ceil_mode} | {k: v for k, v in lists.items() if v}
