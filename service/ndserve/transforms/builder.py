"""The symbolic value that rules compute with, and the tape that collects their operators."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from ndserve.core.source import Array

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
INT64 = TensorProto.INT64
_WHOLE = ("BOOL", "INT", "UINT")
# A size that only a run can tell has a name, and sizes of one name are equal.
Dims = tuple[int | str, ...]


class NoGradient(Exception):
    """Says what is not covered, in words that follow an operator's name."""


class Tape:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Array] = {}
        # New names start with this, so that they lead back to the layer that they serve.
        self.owner = ""
        # Where the graph's inputs show a named size. Asking an inner value for its shape would
        # stop onnxruntime from fusing the operators around it.
        self.input_sizes: dict[str, tuple[Value, int]] = {}
        self._numbers = count()

    def fresh(self) -> str:
        return f"{self.owner}/backward:{next(self._numbers)}"

    def node(
        self, op: str, inputs: Iterable[Value | None], outputs: int = 1, **attributes: Any
    ) -> list[str]:
        results = [self.fresh() for _ in range(outputs)]
        names = [item.name if item else "" for item in inputs]
        self.nodes.append(helper.make_node(op, names, results, results[0], **attributes))
        return results

    def name(self, value: Value, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name], self.fresh()))

    @contextmanager
    def recording(self, *start: NodeProto) -> Iterator[list[NodeProto]]:
        """Send new operators to another list, such as a Scan's body."""
        outer, self.nodes = self.nodes, list(start)
        yield self.nodes
        self.nodes = outer

    def constant(self, values: Any, dtype: int) -> Value:
        name = self.fresh()
        self.constants[name] = array = np.asarray(values, helper.tensor_dtype_to_np_dtype(dtype))
        return Value(self, name, dtype, array.shape, array)

    def integers(self, sizes: Iterable[Size]) -> Value:
        sizes = list(sizes)
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, INT64)
        first, *rest = (self.integers([n]) if isinstance(n, int) else n for n in sizes)
        return first.apply("Concat", *rest, axis=0) if rest else first


@dataclass(frozen=True, eq=False)
class Value:
    """An ONNX value. Shapes are known for the forward graph's values and their gradients only."""

    tape: Tape
    name: str
    dtype: int
    dims: Dims | None = None
    constant: Array | None = None

    @property
    def shape(self) -> Dims:
        if self.dims is None:
            raise NoGradient("works on a value whose rank cannot be inferred")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_whole(self) -> bool:
        return TensorProto.DataType.Name(self.dtype).startswith(_WHOLE)

    def shaped(self, dims: Dims | None) -> Value:
        """The same value, with what is known of its shape."""
        return replace(self, dims=dims)

    def size(self, axis: int) -> Size:
        known = self.dims[axis] if self.dims else ""
        if isinstance(known, int):
            return known
        holder, axis = self.tape.input_sizes.get(known, (self, axis))
        return holder.apply("Shape", dtype=INT64, start=axis, end=axis + 1 or None)

    def sizes(self, start: int = 0) -> list[Size]:
        return [self.size(axis) for axis in range(start, self.rank)]

    def shape_value(self) -> Value:
        if self.dims is None:
            return self.apply("Shape", dtype=INT64)
        return self.tape.integers(self.sizes())

    def count(self) -> Size:
        return math.prod(self.sizes())

    def ints(self, what: str) -> list[int]:
        if self.constant is None:
            raise NoGradient(f"has {what} that are not constant")
        return [int(item) for item in self.constant.ravel()]

    def operand(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.tape.constant(other, self.dtype)

    def apply(self, op: str, *others: Operand | None, dtype: int = 0, **attributes: Any) -> Value:
        """Any ONNX operator, with this value first. Numbers become constants of its type."""
        inputs = [self, *(None if item is None else self.operand(item) for item in others)]
        [name] = self.tape.node(op, inputs, **attributes)
        return Value(self.tape, name, dtype or self.dtype)

    def __add__(self, other: Operand) -> Value:
        return self if other == 0 else self.apply("Add", other)

    def __sub__(self, other: Operand) -> Value:
        return self if other == 0 else self.apply("Sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.operand(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self if other == 1 else self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("Div", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.operand(other) / self

    def __neg__(self) -> Value:
        return self.apply("Neg")

    def __matmul__(self, other: Value) -> Value:
        return self.apply("MatMul", other)

    __radd__ = __add__
    __rmul__ = __mul__
    # For sizes, which are never negative.
    __floordiv__ = __truediv__

    def cast(self, dtype: int) -> Value:
        return self if dtype == self.dtype else self.apply("Cast", dtype=dtype, to=dtype)

    def test(self, comparison: str, other: Operand) -> Value:
        return self.apply(comparison, other, dtype=TensorProto.BOOL)

    def step(self, comparison: str, other: Operand) -> Value:
        """1 where a comparison such as "Greater" holds, and 0 elsewhere."""
        return self.test(comparison, other).cast(self.dtype)

    def unless(self, condition: Value, instead: Operand = 0.0) -> Value:
        """This value, with `instead` where the condition holds, even over a NaN."""
        return condition.apply("Where", self.operand(instead), self, dtype=self.dtype)

    def reshape(self, *sizes: Size) -> Value:
        return self.apply("Reshape", self.tape.integers(sizes))

    def reshape_as(self, other: Value) -> Value:
        return self.apply("Reshape", other.shape_value()).shaped(other.dims)

    def transpose(self, *order: int) -> Value:
        return self.apply("Transpose", perm=order)

    def swap(self, first: int, second: int, rank: int) -> Value:
        order = list(range(rank))
        order[first], order[second] = order[second], order[first]
        return self.transpose(*order)

    def unsqueeze(self, *axes: int) -> Value:
        return self.apply("Unsqueeze", self.tape.integers(axes)) if axes else self

    def sum(self, axes: Iterable[int], *, keep: bool = False) -> Value:
        return self.reduce("ReduceSum", axes, keep=keep)

    def reduce(self, op: str, axes: Iterable[int], *, keep: bool = False) -> Value:
        axes = list(axes)
        return self.apply(op, self.tape.integers(axes), keepdims=int(keep)) if axes else self

    def slice(self, axis: int, start: Size, stop: Size) -> Value:
        return self.apply("Slice", *(self.tape.integers([n]) for n in (start, stop, axis)))

    def reverse(self, *axes: int) -> Value:
        before_the_start = np.iinfo(np.int64).min
        bounds = [-1] * len(axes), [before_the_start] * len(axes), axes, [-1] * len(axes)
        return self.apply("Slice", *map(self.tape.integers, bounds))

    def pad(self, before: Sequence[Size], after: Sequence[Size]) -> Value:
        """Add zeros on each axis. A negative amount removes cells."""
        if all(amount == 0 for amount in (*before, *after)):
            return self
        # Naming the axes stops onnxruntime 1.32 from folding this into the next operator. They
        # must be all, in order, since it takes that for granted when it moves a Transpose past.
        axes = self.tape.integers(range(len(before)))
        return self.apply("Pad", self.tape.integers([*before, *after]), None, axes)

    def full(self, fill: float, *sizes: Size) -> Value:
        """A new tensor of this value's type."""
        return self.operand(fill).apply("Expand", self.tape.integers(sizes))

    def zeros(self) -> Value:
        return self.operand(0).apply("Expand", self.shape_value()).shaped(self.dims)

    def number(self, size: Size) -> Value:
        """A size as a scalar of this value's type."""
        return self.operand(size) if isinstance(size, int) else size.reshape().cast(self.dtype)


Operand = Value | float
# A number, or an int64 vector of one element.
Size = int | Value


def larger(size: Size, least: int) -> Size:
    return max(size, least) if isinstance(size, int) else size.apply("Max", least)
