"""Computes deep 3x3 convolutions by Winograd's F(m x m, 3 x 3), with fewer multiplications.

The picture is cut into overlapping tiles of side m + 2. One matrix takes a tile to (m + 2)^2
positions, each position gets a 1x1 convolution of its own, and another matrix makes m x m results
of them. That is up to four times fewer products, for weights that are up to four times larger.
See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from ndserve.core.card import FREE
from ndserve.core.source import Array
from ndserve.core.weight_store import WeightStore
from ndserve.transforms.builder import Dims, Scope, Size, Value
from ndserve.transforms.graphs import count_readers, find_origin, get_operator, read_attributes
from ndserve.transforms.optimizations import winograd_tiles
from ndserve.transforms.optimizations.draft import GraphDraft
from ndserve.transforms.optimizations.winograd_tiles import ConvolutionSize

# This opset brought Range, and a Pad whose amounts may be computed.
_LEAST_OPSET = 11
# For each m, the points at which polynomials are evaluated, beside infinity. Of all such pairs in
# eighths, these amplify float32's rounding about the least.
_POINTS = {2: (0, 1, -1), 3: (3 / 8, -3 / 8, 5 / 4, -5 / 4), 4: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)}


class _Matrices(NamedTuple):
    """Each acts on a flattened square."""

    tile: Array
    kernel: Array
    result: Array


class _TileGrid:
    """The tiles that cover a convolution's result, whatever size a run gives its input `x`."""

    def __init__(self, x: Value, pads: Sequence[int], side: int) -> None:
        # Even a fixed size is asked for, since ONNX infers some pools' sizes wrongly.
        height, width = (x.assume_shape(None).size(axis) for axis in (2, 3))
        top, left, bottom, right = pads
        self._height, self._width = height + (top + bottom - 2), width + (left + right - 2)
        self._down, self._across = ((n + (side - 1)) // side for n in (self._height, self._width))
        ends = bottom + self._down * side - self._height, right + self._across * side - self._width
        self._pads, self._side = x.tape.integers([0, top, left, 0, 0, *ends, 0]), side

    def cut(self, x: Value, channels: Size) -> Value:
        """Make [N, tiles, positions, C] of [N, H, W, C]."""
        tape, side = x.tape, self._side
        # The first reshaping fails on other channels, which a later -1 would take for more rows.
        pixels = x.reshape(0, 0, 0, channels).apply("Pad", self._pads).reshape(0, -1, channels)
        width, steps = self._across * side + 2, tape.arange(side + 2)
        corners = (tape.arange(self._down).unsqueeze(1) * width + tape.arange(self._across)) * side
        places = corners.reshape(-1, 1) + (steps.unsqueeze(1) * width + steps).reshape(-1)
        return pixels.apply("Gather", places, axis=1)

    def join(self, tiles: Value, channels: Size) -> Value:
        """Make [N, H, W, C] of [N * tiles, side * side, C]."""
        tape, side = tiles.tape, self._side
        y, x = tape.arange(self._height).unsqueeze(1), tape.arange(self._width)
        tile = y // side * self._across + x // side
        places = (tile * side + y.apply("Mod", side)) * side + x.apply("Mod", side)
        pixels = tiles.reshape(-1, self._down * self._across * side**2, channels)
        return pixels.apply("Gather", places, axis=1)


def rewrite(draft: GraphDraft) -> bool:
    nodes = _find_convolutions(draft) if draft.opset >= _LEAST_OPSET else []
    if not nodes:
        return False
    tape = draft.make_tape("winograd")
    values = draft.infer_values(tape)
    convs = _find_sizes(draft, nodes, values)
    if not (sides := winograd_tiles.choose_sides(convs, draft.most_added_bytes)):
        return False
    draft.added_bytes += winograd_tiles.count_added_bytes(convs, sides)
    norms = _find_normalizations(draft)
    size = sum(convs[name].count_bytes(side) for name, side in sides.items())
    with WeightStore(size) as store:
        for node in (x for x in nodes if x.output[0] in sides):
            norm, side = norms.get(node.output[0]), sides[node.output[0]]
            kernel, bias = _read_parameters(draft, node, norm)
            weights = draft.add_weight(tape, _transform_kernel(kernel, side, store))
            result = _convolve(values[node.input[0]], weights, bias, _read_pads(node), side)
            # The new nodes take over the name, which leaves the old ones unread.
            tape.alias(result, (norm or node).output.pop())
    tape.insert_into(draft.graph)
    return True


def _find_convolutions(draft: GraphDraft) -> list[NodeProto]:
    """Find those with constant weights, and with no strides, dilations or groups."""
    stored = {x.name: tuple(x.dims) for x in draft.graph.initializer}
    makers = {name: node for node in draft.graph.node for name in node.output}

    def is_fit(node: NodeProto) -> bool:
        attributes = read_attributes(node)
        steps = *attributes.get("strides", ()), *attributes.get("dilations", ())
        # A stored kernel is judged now, since inferring shapes would slow a small model's start.
        dims = stored.get(find_origin(node.input[1], makers, ("Div", "Identity")))
        return {*steps, attributes.get("group", 1)} == {1} and (dims is None or _is_deep(dims))

    convs = [node for node in draft.graph.node if get_operator(node) == "Conv" and is_fit(node)]
    constants = draft.find_constants() if convs else set()
    return [node for node in convs if constants.issuperset(filter(None, node.input[1:]))]


def _is_deep(kernel: Dims | None) -> bool:
    match kernel:
        case int(filters), int(channels), 3, 3:
            return winograd_tiles.may_gain(filters, channels)
    return False


def _find_sizes(
    draft: GraphDraft, nodes: list[NodeProto], values: Scope
) -> dict[str, ConvolutionSize]:
    """Give the usual sizes of the convolutions that may gain, by the name of each one's result."""
    kernels = ((node, values[node.input[1]]) for node in nodes)
    deep = [node for node, x in kernels if x.dtype == TensorProto.FLOAT and _is_deep(x.dims)]
    if not deep:
        return {}
    shapes = draft.infer_usual_shapes(winograd_tiles.PHOTO_SIDE)
    computed = {y for node in draft.graph.node for y in node.output} - draft.find_constants()
    largest = max((math.prod(shapes[name]) for name in computed & shapes.keys()), default=0)
    convs = {}
    for node in deep:
        if all(result := shapes.get(node.output[0], (0,))):
            (rows, filters, height, width), channels = result, shapes[node.input[1]][1]
            room = largest / (rows * height * width)
            convs[node.output[0]] = ConvolutionSize(filters, channels, height, width, room)
    is_guess = any(FREE in shape for shape in draft.usual_shapes.values() if len(shape) == 4)
    return winograd_tiles.shrink_guess(convs) if is_guess else convs


def _find_normalizations(draft: GraphDraft) -> dict[str, NodeProto]:
    """Give those that can go into the weights, by the value that each alone reads."""
    readers, constants = count_readers(draft.graph), draft.find_constants()
    return {
        node.input[0]: node
        for node in draft.graph.node
        if get_operator(node) == "BatchNormalization"
        and len(node.output) == readers[node.input[0]] == 1
        and constants.issuperset(node.input[1:])
    }


def _read_parameters(
    draft: GraphDraft, conv: NodeProto, norm: NodeProto | None
) -> tuple[Array, Array]:
    """onnxruntime would have folded the normalization into the convolution, and now cannot."""
    kernel, *biases = draft.evaluate([name for name in conv.input[1:] if name])
    bias = biases[0] if biases else np.zeros(len(kernel), np.float32)
    if norm is None:
        return kernel, bias
    gamma, beta, mean, variance = (x.astype(np.float32) for x in draft.evaluate(norm.input[1:]))
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + np.float32(read_attributes(norm).get("epsilon", 1e-5)))
        return kernel * scale.reshape(-1, 1, 1, 1), (bias - mean) * scale + beta


def _transform_kernel(kernel: Array, side: int, store: WeightStore) -> Array:
    """Give [positions * filters, channels, 1, 1]. Folding it would take several copies."""
    matrix, squares = _make_matrices(side).kernel.astype(np.float32), kernel.reshape(-1, 9)
    with np.errstate(all="ignore"):
        # einsum starts no threads of its own, as a product would.
        weights = store.join(np.einsum("ij,j->i", squares, row).data for row in matrix)
    return weights.view(np.float32).reshape(-1, kernel.shape[1], 1, 1)


def _read_pads(conv: NodeProto) -> Sequence[int]:
    attributes = read_attributes(conv)
    is_same = attributes.get("auto_pad", "").startswith("SAME")
    return [1] * 4 if is_same else attributes.get("pads") or [0] * 4


def _convolve(x: Value, weights: Value, bias: Array, pads: Sequence[int], side: int) -> Value:
    """The work is done channels last, and onnxruntime cancels the moves between two such layers."""
    matrices, grid = _make_matrices(side), _TileGrid(x, pads, side)
    filters, channels, positions = len(bias), weights.size(1), len(matrices.tile)
    constant = partial(x.tape.constant, dtype=TensorProto.FLOAT)
    # Spread over the positions in these shares, the bias comes out once in each result.
    biases = constant(np.outer(np.linalg.pinv(matrices.result).sum(axis=1), bias).ravel())

    tiles = constant(matrices.tile) @ grid.cut(x.transpose(0, 2, 3, 1), channels)
    # The tiles of all rows lie in one line, so that each weight is read once. One convolution in
    # groups was quicker than a MatMul for each position, and than a batched one.
    line = tiles.reshape(1, 1, -1, positions * channels).transpose(0, 3, 1, 2)
    products = line.apply("Conv", weights, biases, group=positions).transpose(0, 2, 3, 1)
    results = constant(matrices.result) @ products.reshape(-1, positions, filters)
    return grid.join(results, filters).transpose(0, 3, 1, 2)


def _make_matrices(side: int) -> _Matrices:
    def evaluate(terms: int) -> Array:
        """At infinity, a polynomial counts as its last coefficient."""
        return np.vstack([np.vander(_POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = np.linalg.inv(evaluate(side + 2)).T, evaluate(3), evaluate(side).T
    return _Matrices(*(np.kron(matrix, matrix) for matrix in along_one_axis))
