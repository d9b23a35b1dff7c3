"""Finds where in the input each cell of a feature map is centred.

A map does not cover its input evenly. After an unpadded 5 x 5 convolution, the first cell looks at
pixel 2, and each further window, stride, padding and crop moves it again.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from ndserve.core.card import Shape
from ndserve.core.source import Array
from ndserve.transforms.graphs import read_attributes
from ndserve.transforms.shapes import ShapeInference

_WINDOWS = ("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool")
_RESIZING = ("DepthToSpace", "Resize", "SpaceToDepth", "Upsample")


class Cells(NamedTuple):
    """Along one axis: cell i is centred on the input's position `first + i * step`."""

    size: int
    first: float = 0.0
    step: float = 1.0

    def select(self, size: int, first: float, step: float) -> "Cells":
        """Give the cells that are centred on our cells `first`, `first + step` and so on."""
        return Cells(size, self.first + first * self.step, step * self.step)

    def stretch(self, size: int) -> "Cells":
        """Give `size` cells over the same extent."""
        ratio = self.size / size
        return self.select(size, (ratio - 1) / 2, ratio)


@dataclass(frozen=True)
class _Grid:
    cells: tuple[Cells, ...]
    # The cells lie along these axes of their tensor. There are none while a reshape hides them.
    axes: tuple[int, ...] = ()

    @property
    def sizes(self) -> Shape:
        return tuple(cells.size for cells in self.cells)

    def find_in(self, shape: Shape) -> "_Grid":
        """Find the same cells in a tensor that has channels first or last."""
        rank = len(shape)
        for axes in self.axes, tuple(range(2, rank)), tuple(range(1, rank - 1)):
            if axes and max(axes) < rank and tuple(shape[n] for n in axes) == self.sizes:
                return replace(self, axes=axes)
        return replace(self, axes=())


def find_cells(
    inference: ShapeInference,
    inputs: Mapping[str, Shape],
    name: str,
    axes: Mapping[int, int],
    value: str,
) -> tuple[Cells, ...]:
    """Find the cells of `value` over the input `name`, whose positions lie along `axes`."""
    shapes, constants = inference.infer(inputs)
    start = _Grid(tuple(map(Cells, axes.values())), tuple(axes))
    grids = {name: start.find_in(inputs[name])}
    for node in inference.nodes:
        found = [grids[x] for x in node.input if x in grids]
        if found and node.op_type not in ("Shape", "Size"):
            shape, moved = shapes.get(node.output[0], ()), None
            if shape and node.input[0] in grids and node.input[0] in shapes:
                operands = [constants.get(x) for x in node.input]
                moved = _move(found[0], node, shapes, operands)
            # Of several branches, one with the result's own positions decides.
            kept = [grid.find_in(shape) for grid in found]
            grid = moved or next((grid for grid in kept if grid.axes), kept[0])
            grids |= dict.fromkeys(node.output, grid)
    return grids.get(value, start).cells


def _move(
    grid: _Grid, node: NodeProto, shapes: Mapping[str, Shape], operands: list[Array | None]
) -> _Grid | None:
    """Give None for an operator that leaves each position where it is, as far as is known."""
    operator, attributes = node.op_type, read_attributes(node)
    before, after = shapes[node.input[0]], shapes[node.output[0]]

    def read_operand(index: int, attribute: str) -> Any:
        found = operands[index] if index < len(operands) else None
        return attributes.get(attribute) if found is None else found.tolist()

    if operator in _WINDOWS:
        kernel = attributes.get("kernel_shape") or shapes[node.input[1]][2:]
        return _slide(grid, operator, attributes | {"kernel_shape": kernel}, before, after)
    if operator == "Gather" and not grid.axes and len(before) == 2 and operands[1] is not None:
        return _take_patches(grid, operands[1]) if len(after) == 3 else None
    if not grid.axes:
        return None
    rank, cells = len(before), dict(zip(grid.axes, grid.cells, strict=True))
    if operator == "Transpose":
        order = attributes.get("perm") or [*range(rank)][::-1]
        return replace(grid, axes=tuple(map(order.index, grid.axes)))
    if operator in _RESIZING:
        return replace(grid, cells=tuple(x.stretch(after[n]) for n, x in cells.items()))
    if operator == "Pad" and (pads := read_operand(1, "pads")):
        firsts, steps = [-pad for pad in pads], [1] * rank
    elif operator == "Slice" and (starts := read_operand(1, "starts")):
        firsts, steps = starts, read_operand(4, "steps") or [1] * rank
    else:
        return None
    named = read_operand(3, "axes") or range(rank)
    for axis, first, step in zip((n % rank for n in named), firsts, steps, strict=False):
        if operator == "Slice":
            first, _, _ = slice(first, None, step).indices(before[axis])
        if axis in cells:
            cells[axis] = cells[axis].select(after[axis], first, step)
    return replace(grid, cells=tuple(cells.values()))


def _slide(
    grid: _Grid, operator: str, attributes: Mapping[str, Any], before: Shape, after: Shape
) -> _Grid | None:
    count, is_transposed = len(before) - 2, operator == "ConvTranspose"
    # Keras writes a 1D window as a 2D one, over an added axis of size 1.
    axes = [n for n in range(count) if count == len(grid.cells) or before[2 + n] > 1]
    if len(axes) != len(grid.cells):
        return None
    moved = []
    for n, cells in zip(axes, grid.cells, strict=True):
        stride, dilation = (attributes.get(key, [1] * count)[n] for key in ("strides", "dilations"))
        span = (attributes["kernel_shape"][n] - 1) * dilation + 1
        old, new = before[2 + n], after[2 + n]
        few, many = (old, new) if is_transposed else (new, old)
        pad = attributes.get("pads", [0] * count)[n]
        total = max((few - 1) * stride + span - many, 0)
        if attributes.get("auto_pad") == "SAME_UPPER":
            pad = total // 2
        elif attributes.get("auto_pad") == "SAME_LOWER" or "output_shape" in attributes:
            pad = total - total // 2
        centre = (span - 1) / 2 - pad
        first, step = (-centre / stride, 1 / stride) if is_transposed else (centre, stride)
        moved.append(cells.stretch(old).select(new, first, step))
    return _Grid(tuple(moved), tuple(2 + n for n in axes))


def _take_patches(grid: _Grid, indices: Array) -> _Grid:
    """A locally connected layer gathers each position's patch from the flattened input."""
    places = np.unravel_index(indices % math.prod(grid.sizes), grid.sizes)
    moved = []
    for cells, along in zip(grid.cells, places, strict=True):
        centres = np.unique(along.mean(axis=1))
        step = centres[1] - centres[0] if len(centres) > 1 else 1
        moved.append(cells.select(len(centres), centres[0], step))
    return _Grid(tuple(moved))
