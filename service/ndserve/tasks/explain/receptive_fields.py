"""Finds where in the input each element of a graph's value has the centre of its receptive field.

A feature map does not cover its input evenly. After an unpadded 5 x 5 convolution, the first cell
looks at pixel 2, and each further window, stride, padding and crop moves it again. So each element
of the input is given its coordinate, and the coordinates are passed through the graph.

An array of centres has its value's rank, and size 1 on each axis that it does not vary along. An
element that does not come from the input has NaN. A value whose elements all have the same centre,
such as a global pool's, has no array.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from ndserve.core.card import Shape
from ndserve.core.source import LOOPING_OPERATORS, Array
from ndserve.core.walks import MOVES
from ndserve.tasks.explain.layouts import Layout
from ndserve.transforms.graphs import (
    MALFORMED,
    find_ancestors,
    get_operator,
    get_opset,
    read_attributes,
)
from ndserve.transforms.shapes import ShapeInference


@dataclass
class _Node:
    """A node, with what is known of the graph's values at one size of input."""

    proto: NodeProto
    opset: int
    shapes: Mapping[str, Shape]
    constants: Mapping[str, Array]
    centres: Mapping[str, Array]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return read_attributes(self.proto)

    @property
    def input_shape(self) -> Shape:
        return self.shapes[self.proto.input[0]]

    @property
    def output_shape(self) -> Shape:
        return self.shapes[self.proto.output[0]]

    @property
    def input_centres(self) -> Array:
        return self.centres[self.proto.input[0]]

    def read_operand(self, index: int, attribute: str) -> Any:
        """Read an optional input, which older opsets have as an attribute."""
        name = "".join(self.proto.input[index : index + 1])
        return self.constants[name].tolist() if name else self.attributes.get(attribute)


class ReceptiveFields:
    def __init__(
        self, model: ModelProto, nodes: Sequence[NodeProto], weights: Mapping[str, Array]
    ) -> None:
        self._inference, self._opset = ShapeInference(model, nodes, weights), get_opset(model)
        # On a small model, tracing takes longer than the gradient, and most requests are alike.
        self._last: tuple[object, list[Array | None]] = None, []

    def find_centres(
        self, value: str, shape: Shape, name: str, layout: Layout, inputs: Mapping[str, Shape]
    ) -> list[Array | None]:
        """Find the centres of `value`, of `shape` in a run, on each axis of the input `name`."""
        key, found = self._last
        if key == (value, shape, name, layout, inputs):
            return found
        shapes, constants = self._inference.infer(inputs)
        nodes, form = find_ancestors([value], self._inference.nodes), layout.shape[1:]
        found = []
        for axis in layout.position_axes:
            coordinates = np.indices(form, float, sparse=True)[axis - 1]
            start = np.broadcast_to(coordinates, form).reshape(1, *inputs[name][1:])
            centres = _shrink({name: start})
            for proto in nodes:
                if any(x in centres for x in proto.input):
                    centres |= _apply_rule(_Node(proto, self._opset, shapes, constants, centres))
            found.append(_extend(centres[value], shape) if value in centres else None)
        self._last = (value, shape, name, layout, inputs), found
        return found


def average(centres: Array, axes: Sequence[int]) -> Array:
    """Take the mean of the elements that are not NaN, and keep the axes."""
    known, axes = ~np.isnan(centres), tuple(axes)
    with np.errstate(invalid="ignore"):
        mean: Array = centres.sum(axes, where=known, keepdims=True) / known.sum(axes, keepdims=True)
    return mean


def _apply_rule(node: _Node) -> dict[str, Array]:
    # A result has no centres if its rule needs a shape or an operand that is unknown.
    with suppress(*MALFORMED):
        results = _RULES.get(get_operator(node.proto), _keep_places)(node)
        return _shrink(dict(zip(node.proto.output, results, strict=False)))
    return {}


def _shrink(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Cut each array to the axes that it varies along, and leave it out if there are none."""
    found = {}
    for name, array in arrays.items():
        for axis in range(array.ndim):
            first = array[(*[slice(None)] * axis, slice(1))]
            is_broadcast = array.strides[axis] == 0
            if is_broadcast or ((array == first) | np.isnan(array) & np.isnan(first)).all():
                array = first
        if array.size > 1:
            found[name] = array.copy()
    return found


def _sample(centres: Array, axis: int, places: Array) -> Array:
    """Read an axis at fractional indices. Padding continues the line through its last two cells."""
    size = centres.shape[axis]
    if size == 1:
        return centres
    below = np.floor(places).clip(0, size - 2).astype(int)
    share = (places - below).reshape(-1, *[1] * (centres.ndim - 1 - axis))
    lower, upper = centres.take(below, axis), centres.take(below + 1, axis)
    # A neighbour that has no weight may be NaN.
    between = lower + share * (upper - lower)
    return np.where(share == 0, lower, np.where(share == 1, upper, between))


def _extend(centres: Array, shape: Shape) -> Array:
    """A run may have a cell more or fewer at the end of an axis than was inferred."""
    for axis in range(1, centres.ndim):
        centres = _sample(centres, axis, np.arange(shape[axis]))
    return centres


def _fit(centres: Array, shape: Shape) -> Array:
    """Give centres that broadcast to a shape its rank, and no centres for any that do not."""
    sizes = (1,) * (len(shape) - centres.ndim) + centres.shape
    fits = len(sizes) == len(shape) and all(n in (1, m) for n, m in zip(sizes, shape, strict=True))
    return centres.reshape(sizes) if fits else np.zeros(0)


def _keep_places(node: _Node) -> list[Array]:
    """Activations, normalizations and sums leave each element where it is.

    Branches that meet count equally, except for a gate or a mean that is broadcast over the others.
    """
    sizes = {x: math.prod(node.shapes[x]) for x in node.proto.input if x in node.centres}
    largest = [x for x, size in sizes.items() if size == max(sizes.values())]
    branches = (_fit(node.centres[x], node.output_shape) for x in largest)
    return [average(np.stack(np.broadcast_arrays(*branches)), [0])[0]]


def _keep_first_axes(node: _Node) -> list[Array]:
    """A loop over steps and a look-up of tokens change only the axes after theirs."""
    centres = next(node.centres[x] for x in node.proto.input if x in node.centres)
    if get_operator(node.proto) in LOOPING_OPERATORS:
        centres = average(centres, range(1, centres.ndim)).ravel()
    shapes = (node.shapes.get(y, ()) for y in node.proto.output)
    return [
        _fit(centres.reshape(centres.shape + (1,) * (len(y) - centres.ndim)), y) for y in shapes
    ]


def _move(node: _Node) -> list[Array]:
    """An operator that only moves elements is run on their centres."""
    from onnx.reference import ReferenceEvaluator

    names = [name for name in node.proto.input if name]
    if node.proto.op_type == "Gather" and names[0] not in node.centres:
        return _keep_first_axes(node)
    count = len(names) if node.proto.op_type == "Concat" else 1
    feeds = {x: np.broadcast_to(node.centres.get(x, np.nan), node.shapes[x]) for x in names[:count]}
    feeds |= {x: node.constants[x] for x in names[count:]}
    results = ReferenceEvaluator(node.proto, opsets={"": node.opset}).run(None, feeds)
    return [np.asarray(y) for y in results]


def _multiply(node: _Node) -> list[Array]:
    """In a product of two activations, as in attention, each row keeps the first one's place."""
    left, right, *_ = node.proto.input
    name, axis, flag = (left, -1, "transA") if left in node.centres else (right, -2, "transB")
    centres = node.centres[name].T if node.attributes.get(flag) else node.centres[name]
    return [_fit(average(centres, [axis]), node.output_shape)]


def _reduce(node: _Node) -> list[Array]:
    axes = tuple(node.read_operand(1, "axes") or range(len(node.input_shape)))
    centres = average(node.input_centres, axes)
    return [centres if node.attributes.get("keepdims", 1) else centres.squeeze(axes)]


def _pad(node: _Node) -> list[Array]:
    centres, pads = node.input_centres, node.read_operand(1, "pads")
    for axis, pad in zip(node.read_operand(3, "axes") or range(centres.ndim), pads, strict=False):
        centres = _sample(centres, axis % centres.ndim, np.arange(node.output_shape[axis]) - pad)
    return [centres]


def _slide(node: _Node) -> list[Array]:
    """A convolution or a pool looks at the middle of its window."""
    operator, attributes, centres = node.proto.op_type, node.attributes, node.input_centres
    is_transposed = operator == "ConvTranspose"
    if operator == "Conv" or is_transposed:
        centres = average(centres, [1])
    kernel = attributes.get("kernel_shape") or node.shapes[node.proto.input[1]][2:]
    defaults = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
    for n, size in enumerate(kernel):
        stride, dilation, pad, extra = (
            attributes[key][n] if key in attributes else x for key, x in defaults.items()
        )
        old, new = node.input_shape[2 + n], node.output_shape[2 + n]
        few, many = (old, new) if is_transposed else (new, old)
        span = (size - 1) * dilation + 1
        total = max((few - 1) * stride + span + extra - many, 0)
        if attributes.get("auto_pad") == "SAME_UPPER":
            pad = total // 2
        elif attributes.get("auto_pad") == "SAME_LOWER" or "output_shape" in attributes:
            pad = total - total // 2
        cells, middle = np.arange(new), (span - 1) / 2 - pad
        places = (cells - middle) / stride if is_transposed else cells * stride + middle
        centres = _sample(centres, 2 + n, places)
    return [centres]


def _resize(node: _Node) -> list[Array]:
    centres, attributes, is_old = node.input_centres, node.attributes, node.opset < 11
    scales = node.read_operand(1 if is_old else 2, "scales") or ()
    axes = (axis % centres.ndim for axis in attributes.get("axes", range(centres.ndim)))
    factors = dict(zip(axes, scales, strict=False))
    for axis, (old, new) in enumerate(zip(node.input_shape, node.output_shape, strict=True)):
        scale = factors.get(axis, new / old)
        mode = attributes.get("coordinate_transformation_mode", "half_pixel")
        rounding = attributes.get("nearest_mode", "round_prefer_floor")
        if is_old:
            # Neither could be chosen then, and this is what onnxruntime does.
            mode, rounding = "asymmetric", "ceil" if scale < 1 else "floor"
        places = _find_resized_places(mode, old, new, scale)
        if attributes.get("mode", "nearest") == "nearest":
            # Copies of one cell are spread evenly about it, so that they stay apart in a heat map.
            places = places + (_ROUNDINGS[rounding](places) - places).mean()
        centres = _sample(centres, axis, places)
    return [centres]


def _find_resized_places(mode: str, old: int, new: int, scale: float) -> Array:
    """These are ONNX's formulas for `coordinate_transformation_mode`."""
    cells = np.arange(new)
    half_pixel = (cells + 0.5) / scale - 0.5
    places: dict[str, Array] = {
        "align_corners": np.linspace(0, old - 1, new),
        "asymmetric": cells / scale,
        "half_pixel": half_pixel,
        "half_pixel_symmetric": half_pixel + (old - new / scale) / 2,
        "pytorch_half_pixel": half_pixel * (new > 1),
        "tf_half_pixel_for_nn": half_pixel + 0.5,
    }
    return places[mode]


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
}
_MOVES = MOVES | set("Concat DepthToSpace GatherElements GatherND SpaceToDepth Split Tile".split())
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()
_RULES: dict[str, Callable[[_Node], list[Array]]] = {
    **dict.fromkeys(_MOVES - {"Expand", "Identity"}, _move),
    **dict.fromkeys(LOOPING_OPERATORS, _keep_first_axes),
    **dict.fromkeys((f"Reduce{kind}" for kind in _REDUCTIONS), _reduce),
    **dict.fromkeys(["AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool"], _slide),
    **dict.fromkeys(["Gemm", "MatMul"], _multiply),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    **dict.fromkeys(["Shape", "Size"], lambda node: []),
    "Pad": _pad,
}
