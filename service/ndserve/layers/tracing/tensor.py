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

_ONNX_FLOAT, _ONNX_INT64 = 1, 7
_BEFORE_THE_START = np.iinfo(np.int64).min


@dataclass(frozen=True, eq=False)
class Tensor:
    """The symbolic value that layers compute with: it has a shape and a mask, but no numbers.

    A result keeps the mask of the tensor that it was made from, as a DL4J layer's does by default.
    `+ - * / **` take a tensor, an array or a number on the right, and broadcast. `@` takes a tensor
    on the right, which is a matrix or a stack of matrices.

    Attributes:
        shape: The size of each axis: an `int`, or a symbol for a size that depends on the request.
            A symbol supports `+ - * // %`, and prints as -1.
        mask: The `Tensor` of zeros and ones that marks padding, such as [N, T] for a sequence, or
            None.

    Example:
        Here and in the methods' examples, `x` is a `Tensor` of shape (-1, 4, 6).

        >>> ((x * 2.0 + x) @ np.ones((6, 2))).shape
        (-1, 4, 2)
    """

    graph: Builder
    value: str
    shape: Dims
    mask: Tensor | None = None

    def __post_init__(self) -> None:
        self.graph.note_shape(self)

    @property
    def rank(self) -> int:
        """The number of axes, with the batch axis counted.

        Example:
            >>> x.rank
            3
        """
        return len(self.shape)

    def with_mask(self, mask: Tensor | None) -> Tensor:
        """Attach another mask. The values stay as they are.

        Args:
            mask: The mask, or None for none.

        Returns:
            A tensor of the same shape.

        Example:
            >>> x.with_mask(None).mask is None
            True
        """
        return replace(self, mask=mask)

    def with_size(self, axis: int, size: Dim) -> Tensor:
        """The same value, with the size that a rule has settled for one axis."""
        return replace(self, shape=self.resized(axis, size))

    def apply(
        self, op: str, *others: Operand | None, shape: Dims | None = None, **attributes: Any
    ) -> Tensor:
        """Apply any operator of ONNX opset 21 that has one output, with this tensor first.

        Args:
            op: The operator's name.
            others: Its further inputs: tensors, arrays or numbers, or None to leave one out.
            shape: The result's shape, if the operator changes it. It is not checked.
            attributes: The operator's attributes.

        Returns:
            A tensor of that shape.

        Example:
            >>> x.apply("LeakyRelu", alpha=0.1).shape
            (-1, 4, 6)
        """
        [value] = self.graph.node(op, [self, *others], **attributes)
        return Tensor(self.graph, value, self.shape if shape is None else shape, self.mask)

    def combine(self, op: str, other: Operand) -> Tensor:
        """Apply an elementwise ONNX operator of two inputs.

        Args:
            op: The operator's name, such as "Max" or "Less".
            other: The second input: a tensor, an array or a number.

        Returns:
            A tensor of the shape that the two broadcast to.

        Example:
            >>> x.combine("Max", 0.0).shape
            (-1, 4, 6)
        """
        other = self.graph.operand(other)
        return self.apply(op, other, shape=_broadcast(self.shape, other.shape))

    def __add__(self, other: Operand) -> Tensor:
        """Add a tensor, an array or a number, with broadcasting."""
        return self.combine("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        """Subtract a tensor, an array or a number, with broadcasting."""
        return self.combine("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        """Multiply by a tensor, an array or a number, with broadcasting."""
        return self.combine("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        """Divide by a tensor, an array or a number, with broadcasting."""
        return self.combine("Div", other)

    def __pow__(self, exponent: float) -> Tensor:
        """Raise each cell to a power."""
        return self.combine("Pow", exponent)

    def __matmul__(self, other: Tensor) -> Tensor:
        """Multiply [..., m, k] by [..., k, n], to give [..., m, n]. Both need rank 2 or more."""
        stack = _broadcast(self.shape[:-2], other.shape[:-2])
        return self.apply("MatMul", other, shape=(*stack, self.shape[-2], other.shape[-1]))

    def where(self, then: Operand, otherwise: Operand) -> Tensor:
        """Choose cell by cell, by this tensor, which holds the result of a comparison.

        Args:
            then: The tensor, array or number to take where this one is true.
            otherwise: The one to take elsewhere.

        Returns:
            A tensor of the shape that the three broadcast to.

        Example:
            >>> x.combine("Less", 0.0).where(0.0, x).shape
            (-1, 4, 6)
        """
        then, otherwise = self.graph.operand(then), self.graph.operand(otherwise)
        shape = _broadcast(self.shape, _broadcast(then.shape, otherwise.shape))
        return self.apply("Where", then, otherwise, shape=shape)

    def as_indices(self) -> Tensor:
        return self.apply("Cast", to=_ONNX_INT64)

    def as_floats(self) -> Tensor:
        return self.apply("Cast", to=_ONNX_FLOAT)

    def transpose(self, *order: int) -> Tensor:
        """Put the axes in another order.

        Args:
            order: This tensor's axis for each axis of the result, counted from 0.

        Returns:
            A tensor with the sizes in that order.

        Example:
            >>> x.transpose(0, 2, 1).shape
            (-1, 6, 4)
        """
        shape = tuple(self.shape[axis] for axis in order)
        return Tensor(self.graph, self.graph.emit_transpose(self.value, order), shape, self.mask)

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.transpose(*order)

    def reshape(self, *shape: Dim) -> Tensor:
        """Reshape in C order.

        Args:
            shape: The new sizes. They may be symbolic, but not -1.

        Returns:
            A tensor of that shape.

        Example:
            >>> x.reshape(x.shape[0], 24).shape
            (-1, 24)
        """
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
        """Insert an axis of size 1.

        Args:
            axis: Its place in the result. -1 is the last.

        Returns:
            A tensor with one more axis.

        Example:
            >>> x.unsqueeze(1).shape
            (-1, 1, 4, 6)
        """
        axis %= self.rank + 1
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return self.apply("Unsqueeze", self.graph.integers([axis]), shape=shape)

    def squeeze(self, axis: int) -> Tensor:
        """Remove an axis of size 1.

        Args:
            axis: The axis. -1 is the last.

        Returns:
            A tensor with one axis fewer.

        Example:
            >>> x.slice(1, 0, 1).squeeze(1).shape
            (-1, 6)
        """
        axis %= self.rank
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        return self.apply("Squeeze", self.graph.integers([axis]), shape=shape)

    def expand(self, *shape: Dim) -> Tensor:
        """Broadcast to a larger shape.

        Args:
            shape: Every size of the result. They may be symbolic.

        Returns:
            A tensor of that shape.

        Example:
            >>> x.unsqueeze(3).expand(*x.shape, 2).shape
            (-1, 4, 6, 2)
        """
        return self.apply("Expand", self.graph.integers(shape), shape=shape)

    def slice(self, axis: int, start: Dim, stop: Dim) -> Tensor:
        """Take a range of one axis.

        Args:
            axis: The axis.
            start: The first entry, which may not be negative.
            stop: The entry after the last, which may be neither negative nor past the axis's size.

        Returns:
            A tensor with size stop - start on that axis.

        Example:
            >>> x.slice(2, 1, 4).shape
            (-1, 4, 3)
        """
        if start == 0 and stop == self.shape[axis]:
            return self
        bounds = (self.graph.integers([bound]) for bound in (start, stop, axis))
        return self.apply("Slice", *bounds, shape=self.resized(axis, stop - start))

    def reverse(self, axis: int) -> Tensor:
        """Reverse the order along one axis. The mask is not reversed.

        Args:
            axis: The axis.

        Returns:
            A tensor of the same shape.

        Example:
            >>> x.reverse(2).shape
            (-1, 4, 6)
        """
        bounds = (self.graph.integers([bound]) for bound in (-1, _BEFORE_THE_START, axis, -1))
        return self.apply("Slice", *bounds)

    def take(self, axis: int, indices: Array) -> Tensor:
        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :])
        return self.apply("Gather", indices.astype(np.int64), axis=axis, shape=shape)

    def pad(self, amounts: Sequence[tuple[Dim, Dim]], fill: float = 0.0) -> Tensor:
        """Add cells at the ends of the axes.

        Args:
            amounts: A (before, after) for every axis. A negative amount removes cells.
            fill: The value of the new cells.

        Returns:
            A tensor whose sizes have each grown by before + after.

        Example:
            >>> x.pad([(0, 0), (0, 0), (1, 2)]).shape
            (-1, 4, 9)
        """
        if all(pair == (0, 0) for pair in amounts):
            return self
        before, after = zip(*amounts, strict=True)
        shape = tuple(size + a + b for size, (a, b) in zip(self.shape, amounts, strict=True))
        pads, axes = self.graph.integers([*before, *after]), self.graph.integers(range(self.rank))
        # Naming the axes stops onnxruntime 1.32 from folding this into a pooling operator, which
        # can leave it with a graph that does not load.
        return self.apply("Pad", pads, fill, axes, shape=shape)

    def reduce(self, op: str, axes: Sequence[int], *, keep: bool = False) -> Tensor:
        """Apply an ONNX reduction.

        Args:
            op: The operator's name, such as "ReduceSum" or "ReduceMax".
            axes: The axes to reduce.
            keep: Whether they stay in the result, with size 1.

        Returns:
            A tensor without those axes, unless they are kept.

        Example:
            >>> x.reduce("ReduceSum", [2]).shape
            (-1, 4)
        """
        reduced = {axis % self.rank for axis in axes}
        shape = tuple(
            1 if axis in reduced else size
            for axis, size in enumerate(self.shape)
            if keep or axis not in reduced
        )
        return self.apply(op, self.graph.integers(sorted(reduced)), keepdims=int(keep), shape=shape)

    def concat(self, others: Sequence[Tensor], axis: int) -> Tensor:
        """Join other tensors to the end of this one.

        Args:
            others: Tensors whose shapes equal this one's but for that axis.
            axis: The axis to join along.

        Returns:
            A tensor with the sum of their sizes on that axis.

        Example:
            >>> x.concat([x, x], axis=1).shape
            (-1, 12, 6)
        """
        size = sum((other.shape[axis] for other in others), self.shape[axis])
        return self.apply("Concat", *others, axis=axis, shape=self.resized(axis, size))

    def resized(self, axis: int, size: Dim) -> Dims:
        """Work out a shape, such as one for `apply` or `require_shape`.

        Args:
            axis: The axis.
            size: Its new size.

        Returns:
            This tensor's shape with that one size replaced, as a tuple.

        Example:
            >>> x.resized(1, 8)
            (-1, 8, 6)
        """
        shape = list(self.shape)
        shape[axis] = size
        return tuple(shape)


Operand = Tensor | Array | float


def _broadcast(a: Dims, b: Dims) -> Dims:
    pairs = zip_longest(reversed(a), reversed(b), fillvalue=1)
    return tuple(reversed([second if first == 1 else first for first, second in pairs]))
