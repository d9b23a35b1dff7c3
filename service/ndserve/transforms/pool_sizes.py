"""Refuses the inputs that would leave a pool with no result, on which onnxruntime ends the process.

A guard inside the graph would cost every run a change of layout, so the shapes are checked instead.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from onnx import ModelProto, NodeProto

from ndserve.core.card import Shape
from ndserve.core.errors import InputError, quoted
from ndserve.core.source import Array, Needs
from ndserve.transforms.graphs import (
    MALFORMED,
    POOLS,
    find_ancestors,
    get_operator,
    read_attributes,
)
from ndserve.transforms.shapes import ShapeInference

_SHAPES_REMEMBERED = 1024


class PoolSizeCheck:
    def __init__(self, model: ModelProto, weights: Mapping[str, Array]) -> None:
        pools = (x for x in model.graph.node if get_operator(x) in POOLS)
        self._needs: list[tuple[str, Shape]] = []
        with suppress(*MALFORMED):
            # Most pools give a result even for one pixel, and so most graphs need no inference.
            if needs := [(x.input[0], least) for x in pools if max(least := _find_least(x)) > 1]:
                nodes = find_ancestors((name for name, _ in needs), model.graph.node)
                self._inference, self._needs = ShapeInference(model, nodes, weights), needs
        self._check_row = lru_cache(_SHAPES_REMEMBERED)(self._check)

    def check(self, shapes: Mapping[str, Shape]) -> Needs:
        if self._needs:
            self._check_row(tuple((name, _take_row(shape)) for name, shape in shapes.items()))
        return Needs()

    def _check(self, inputs: tuple[tuple[str, Shape], ...]) -> None:
        shapes, _ = self._inference.infer(dict(inputs))
        for name, least in self._needs:
            sizes = shapes.get(name, ())[2:]
            if any(size < need for size, need in zip(sizes, least, strict=False)):
                raise InputError(
                    f"the input is too small for this model: {quoted(name)} would have the size "
                    f"{list(sizes)}, and the pool that reads it needs at least {list(least)}"
                )


def _take_row(shape: Shape) -> Shape:
    return (1, *shape[1:]) if len(shape) == 4 else shape


def _find_least(pool: NodeProto) -> Shape:
    """onnxruntime gives one result for a window that overhangs by less than a stride."""
    attributes = read_attributes(pool)
    kernel = attributes.get("kernel_shape", ())
    if len(kernel) != 2 or attributes.get("auto_pad", "").startswith("SAME"):
        return (1,)
    strides, dilations = (attributes.get(key) or (1, 1) for key in ("strides", "dilations"))
    pads = attributes.get("pads") or (0,) * 4
    return tuple(
        max(1, (kernel[n] - 1) * dilations[n] + 2 - strides[n] - pads[n] - pads[n + 2])
        for n in range(2)
    )
