"""Quantizes a region with fixed scales, so that values stay in 8 bits from layer to layer."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from ndserve.core.source import Array
from ndserve.transforms.graphs import POOLS
from ndserve.transforms.int8.editor import Int8Editor
from ndserve.transforms.int8.products import Product
from ndserve.transforms.int8.region import MOVERS, list_data
from ndserve.transforms.int8.smoothing import smooth_inputs
from ndserve.transforms.int8.statistics import CalibrationStatistics, Range
from ndserve.transforms.int8.weights import LEAST_SCALE, round_weights

_STEPS = 255
# A bias is an int32, and has to leave room for the sum that it is added to.
_LARGEST_BIAS = 2**30


class _Levels(NamedTuple):
    scale: float
    zero: int


def quantize_region(
    editor: Int8Editor,
    region: Sequence[NodeProto],
    products: Sequence[Product],
    found: CalibrationStatistics,
) -> None:
    inside = {name for node in region for name in node.output}
    smooth_inputs(editor, [product for product in products if product.input not in inside], found)
    levels = {name: _spread_levels(values) for name, values in found.ranges.items()}
    for node in region:
        if node.op_type in MOVERS:
            levels |= dict.fromkeys(node.output, levels[node.input[0]])
    for product in products:
        means = found.channels[product].means
        _quantize_weights(editor, product, levels[product.input].scale, means)
    _round_entries(editor, region, {name: levels[name] for name in levels if name not in inside})
    for node in region:
        for place, name in enumerate(node.output):
            if name in levels:
                node.output[place] = exact = editor.tape.make_name()
                editor.rename(editor.round(editor.read(exact), *levels[name]), name)


def _spread_levels(values: Range) -> _Levels:
    scale = max((values.high - values.low) / _STEPS, LEAST_SCALE)
    return _Levels(scale, round(-values.low / scale))


def _quantize_weights(
    editor: Int8Editor, product: Product, input_scale: float, means: Array
) -> None:
    node, bias = product.node, 0.0 if product.bias is None else product.bias
    weights = round_weights(product.weights, np.abs(bias) / (input_scale * _LARGEST_BIAS))
    node.input[1:] = [editor.store_weights(product, weights).name]
    if product.is_dense:
        node.ClearField("attribute")
    if node.op_type != "MatMul":
        bias = bias + _find_drift(product.weights - weights.restore(), means, product.groups)
        scales = np.float32(input_scale) * weights.scales
        node.input.append(editor.dequantize(np.rint(bias / scales).astype(np.int32), scales).name)


def _find_drift(errors: Array, means: Array, groups: int) -> Array:
    """What each output loses on average to its weights' errors, since inputs are not centred."""
    sums = errors.reshape(groups, len(errors) // groups, errors.shape[1], -1).sum(axis=3)
    return np.ravel(sums @ means.reshape(groups, -1, 1))


def _round_entries(
    editor: Int8Editor, region: Sequence[NodeProto], levels: Mapping[str, _Levels]
) -> None:
    """Round the values that come from outside, for the region's own nodes alone."""
    pooled = {node.output[0] for node in editor.graph.node if node.op_type in POOLS}
    entries = {}
    for name in levels:
        # Without this Min, onnxruntime would run the pool in 8 bits too, slowly or wrongly.
        x = editor.read(name).apply("Min", np.inf) if name in pooled else editor.read(name)
        entries[name] = editor.round(x, *levels[name]).name
    for node in region:
        for place, name in enumerate(list_data(node)):
            node.input[place] = entries.get(name, name)
