"""The symbolic tensor that layers compute with. Each method emits ONNX and tracks the shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from ndserve.core.source import Array
from ndserve.layers.tracing.sizes import Dim, Dims, Size

if TYPE_CHECKING:
    from ndserve.layers.tracing.builder import Builder

_ONNX_INT64 = 7
_BEFORE_THE_START = np.iinfo(np.int64).min


@dataclass(frozen=True, eq=False)
class Tensor:
    """An ONNX value with its shape, and the feature mask that travels with it.

    A result keeps the mask of the tensor that it was made from, as a DL4J layer does by default.
    """

    graph: Builder
    value: str
    shape: Dims
    mask: Tensor | None = None

    def __post_init__(self) -> None:
        self.graph.note_shape(self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_mask(self, mask: Tensor | None) -> Tensor:
        return replace(self, mask=mask)

    def with_size(self, axis: int, size: Dim) -> Tensor:
        """The same value, with the size that a rule has settled for one axis."""
        return replace(self, shape=self.resized(axis, size))

    def apply(
        self, op: str, *others: Operand | None, shape: Dims | None = None, **attributes: Any
    ) -> Tensor:
        """Any ONNX operator, with this tensor first. Give `shape` if the operator changes it."""
        [value] = self.graph.node(op, [self, *others], **attributes)
        return Tensor(self.graph, value, self.shape if shape is None else shape, self.mask)

    def combine(self, op: str, other: Operand) -> Tensor:
        """An elementwise ONNX operator of two inputs, which broadcast."""
        other = self.graph.operand(other)
        return self.apply(op, other, shape=_broadcast(self.shape, other.shape))

    def __add__(self, other: Operand) -> Tensor:
        return self.combine("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.combine("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.combine("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.combine("Div", other)

    def __pow__(self, exponent: float) -> Tensor:
        return self.combine("Pow", exponent)

    def __matmul__(self, other: Tensor) -> Tensor:
        stack = _broadcast(self.shape[:-2], other.shape[:-2])
        return self.apply("MatMul", other, shape=(*stack, self.shape[-2], other.shape[-1]))

    def where(self, then: Operand, otherwise: Operand) -> Tensor:
        """Choose by this tensor, which holds the result of a comparison."""
        then, otherwise = self.graph.operand(then), self.graph.operand(otherwise)
        shape = _broadcast(self.shape, _broadcast(then.shape, otherwise.shape))
        return self.apply("Where", then, otherwise, shape=shape)

    def as_indices(self) -> Tensor:
        return self.apply("Cast", to=_ONNX_INT64)

    def transpose(self, *order: int) -> Tensor:
        shape = tuple(self.shape[axis] for axis in order)
        return Tensor(self.graph, self.graph.emit_transpose(self.value, order), shape, self.mask)

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.transpose(*order)

    def reshape(self, *shape: Dim) -> Tensor:
        """A C-order reshape. Sizes may be symbolic, but not -1."""
        if shape == self.shape:
            return self
        # To ONNX, 0 keeps a size and one -1 is inferred, which mostly avoids shape arithmetic.
        target = [
            0 if isinstance(size, Size) and self.shape[axis : axis + 1] == (size,) else size
            for axis, size in enumerate(shape)
        ]
        symbolic = [axis for axis, size in enumerate(target) if isinstance(size, Size)]
        if symbolic:
            target[symbolic[-1]] = -1
        return self.apply("Reshape", self.graph.integers(target), shape=shape)

    def unsqueeze(self, axis: int) -> Tensor:
        axis %= self.rank + 1
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return self.apply("Unsqueeze", self.graph.integers([axis]), shape=shape)

    def squeeze(self, axis: int) -> Tensor:
        axis %= self.rank
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        return self.apply("Squeeze", self.graph.integers([axis]), shape=shape)

    def expand(self, *shape: Dim) -> Tensor:
        return self.apply("Expand", self.graph.integers(shape), shape=shape)

    def slice(self, axis: int, start: Dim, stop: Dim) -> Tensor:
        """Entries `start` up to `stop` of one axis; neither may be negative."""
        if start == 0 and stop == self.shape[axis]:
            return self
        bounds = (self.graph.integers([bound]) for bound in (start, stop, axis))
        return self.apply("Slice", *bounds, shape=self.resized(axis, stop - start))

    def reverse(self, axis: int) -> Tensor:
        bounds = (self.graph.integers([bound]) for bound in (-1, _BEFORE_THE_START, axis, -1))
        return self.apply("Slice", *bounds)

    def take(self, axis: int, indices: Array) -> Tensor:
        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :])
        return self.apply("Gather", indices.astype(np.int64), axis=axis, shape=shape)

    def pad(self, amounts: Sequence[tuple[Dim, Dim]], fill: float = 0.0) -> Tensor:
        """Add (before, after) cells on each axis. A negative amount removes cells."""
        if all(pair == (0, 0) for pair in amounts):
            return self
        before, after = zip(*amounts, strict=True)
        shape = tuple(size + a + b for size, (a, b) in zip(self.shape, amounts, strict=True))
        pads, axes = self.graph.integers([*before, *after]), self.graph.integers(range(self.rank))
        # Naming the axes stops onnxruntime 1.32 from folding this into a pooling operator, which
        # can leave it with a graph that does not load.
        return self.apply("Pad", pads, fill, axes, shape=shape)

    def reduce(self, op: str, axes: Sequence[int], *, keep: bool = False) -> Tensor:
        """An ONNX reduction such as "ReduceSum"; `keep` leaves the axes in, with size 1."""
        reduced = {axis % self.rank for axis in axes}
        shape = tuple(
            1 if axis in reduced else size
            for axis, size in enumerate(self.shape)
            if keep or axis not in reduced
        )
        return self.apply(op, self.graph.integers(sorted(reduced)), keepdims=int(keep), shape=shape)

    def concat(self, others: Sequence[Tensor], axis: int) -> Tensor:
        size = sum((other.shape[axis] for other in others), self.shape[axis])
        return self.apply("Concat", *others, axis=axis, shape=self.resized(axis, size))

    def resized(self, axis: int, size: Dim) -> Dims:
        """This tensor's shape, with another size on one axis."""
        shape = list(self.shape)
        shape[axis] = size
        return tuple(shape)


Operand = Tensor | Array | float


def _broadcast(a: Dims, b: Dims) -> Dims:
    pairs = zip_longest(reversed(a), reversed(b), fillvalue=1)
    return tuple(reversed([second if first == 1 else first for first, second in pairs]))
