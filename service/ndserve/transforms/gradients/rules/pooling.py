"""Pooling over windows. Most global pooling is with the reductions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ndserve.transforms.builder import INT64, Value
from ndserve.transforms.gradients.rules.registry import rule, scatter_add
from ndserve.transforms.gradients.rules.windows import Ints, Window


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
    # Where a window holds only the lowest float, as padding does, its index points elsewhere.
    found = y.test("Greater", float(np.finfo(helper.tensor_dtype_to_np_dtype(x.dtype)).min))
    g = g * found.cast(g.dtype)
    window = Window.between(x, g, kernel_shape, strides, dilations, pads, auto_pad)
    if auto_pad.startswith("SAME") or ceil_mode:
        is_inside = all(isinstance(size, int) and size <= 0 for size in window.after)
    else:
        is_inside = not any(pads)
    if is_inside and window.tiles and x.rank == 4 and x.dtype == TensorProto.FLOAT:
        return _route_to_first_maxima(g, y, x, window)
    geometry = _collect_geometry(kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
    _, places = x.tape.add("MaxPool", [x], 2, **geometry)
    return scatter_add(g, Value(x.tape, places, INT64) * found.cast(INT64), x)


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
        geometry = _collect_geometry(kernel_shape, auto_pad, ceil_mode, dilations, pads, strides)
        means = ones.apply("AveragePool", count_include_pad=count_include_pad, **geometry)
        g = g * (means / window.gather(ones, box).apply("Max", 1))
    else:
        g = g / math.prod(kernel_shape)
    return _spread_to_cells(g, x, window)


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
    return _derive_norm(g, y, x, p, lambda shares: _spread_to_cells(shares, x, window))


@rule("GlobalLpPool")
def global_lp_pool(g: Value, y: Value, x: Value, *, p: int = 2) -> Value:
    return _derive_norm(g, y, x, p, lambda shares: shares)


def _derive_norm(g: Value, y: Value, x: Value, p: int, spread: Callable[[Value], Value]) -> Value:
    shares = (g * y.apply("Pow", 1 - p)).unless(y.test("Equal", 0))
    return spread(shares) * x.apply("Abs").apply("Pow", p - 1) * x.apply("Sign")


def _spread_to_cells(g: Value, x: Value, window: Window) -> Value:
    """Each cell of x gets the sum over the windows that hold it."""
    if window.tiles:
        return window.crop(_repeat(g, window))
    box = g.full(1, 1, 1, *window.kernel)
    return window.spread(g.reshape(-1, 1, *window.narrow), box).reshape_as(x)


def _route_to_first_maxima(g: Value, y: Value, x: Value, window: Window) -> Value:
    """For windows that lie side by side. A MaxPool that gives indices is far slower on a CPU."""
    kernel = list(window.kernel)
    countdown = x.tape.constant(np.arange(math.prod(kernel), 0, -1).reshape(kernel), x.dtype)
    ranks = countdown.apply("Tile", x.tape.integers(window.narrow))
    maxima = window.pad(x).step("Equal", _repeat(y, window))
    first = (maxima * ranks).apply("MaxPool", kernel_shape=kernel, strides=kernel)
    return window.crop(_repeat(g, window) * _repeat(first, window).step("Equal", ranks))


def _repeat(narrow: Value, window: Window) -> Value:
    scales = narrow.tape.constant([1, 1, *window.kernel], TensorProto.FLOAT)
    repeating = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return narrow.apply("Resize", None, scales, dtype=narrow.dtype, **repeating)


def _collect_geometry(
    kernel: Ints, auto_pad: str, ceil_mode: int, dilations: Ints, pads: Ints, strides: Ints
) -> dict[str, Any]:
    lists = {"kernel_shape": kernel, "dilations": dilations, "pads": pads, "strides": strides}
    return {"auto_pad": auto_pad, "ceil_mode": ceil_mode} | {k: v for k, v in lists.items() if v}
