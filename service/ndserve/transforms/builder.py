"""Adds nodes to an existing ONNX graph. A `Tape` collects them, and a `Value` computes with them.

Example:
    tape = Tape("distance/", get_opset(model))
    distance = (Value(tape, "x").cast(TensorProto.FLOAT) - 0.5).apply("Abs")
    tape.insert_into(model.graph)
    model.graph.output.add(name=distance.name)
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ndserve.core.source import Array
from ndserve.transforms.graphs import OPSET, get_operator, is_small, read_attributes

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
INT64 = TensorProto.INT64
_WHOLE = ("BOOL", "INT", "UINT")
# Unsqueeze and ReduceSum take their axes as an input from the first of these opsets on, and the
# other reductions from the second.
_AXES_AS_INPUT, _REDUCED_AXES_AS_INPUT = 13, 18
_SHAPE_HAS_BOUNDS = 15
# A size that only a run can tell has a name, and sizes of one name are equal.
Dims = tuple[int | str, ...]


class Unsupported(Exception):
    """Says what an edit cannot handle, in words that follow an operator's name."""


class Tape:
    """Collects new nodes in running order, and names their results `<owner><prefix><number>`.

    Constants are nodes too. An initializer would have to be an input before IR version 4, and
    would pass for a weight.
    """

    def __init__(self, prefix: str, opset: int = OPSET) -> None:
        self.nodes: list[NodeProto] = []
        self.opset = opset
        # New names start with this, so that they lead back to the layer that they serve.
        self.owner = ""
        # This holds the input and the axis that show each named size. Asking an inner value for
        # its shape would stop onnxruntime from fusing the operators around it.
        self.input_sizes: dict[str, tuple[Value, int]] = {}
        self._prefix, self._numbers = prefix, count()

    def make_name(self) -> str:
        return f"{self.owner}{self._prefix}{next(self._numbers)}"

    def add(
        self,
        op: str,
        inputs: Iterable[Value | str | None],
        outputs: int | list[str] = 1,
        name: str = "",
        **attributes: Any,
    ) -> list[str]:
        """Add a node, and return its outputs' names. `outputs` is their number, or the names."""
        if isinstance(outputs, int):
            outputs = [self.make_name() for _ in range(outputs)]
            name = name or outputs[0]
        names = [item.name if isinstance(item, Value) else item or "" for item in inputs]
        self.nodes.append(helper.make_node(op, names, outputs, name, **attributes))
        return outputs

    def copy(self, node: NodeProto, inputs: Iterable[Value | str | None]) -> list[str]:
        """Add a node like this one but with other inputs, and return its outputs' names."""
        results = self.add(node.op_type, inputs, len(node.output), domain=node.domain)
        self.nodes[-1].attribute.extend(node.attribute)
        return results

    def alias(self, value: Value | str, name: str) -> None:
        self.add("Identity", [value], [name], self.make_name())

    def insert_into(self, graph: GraphProto, index: int | None = None) -> None:
        """Move the collected nodes into a graph: before its node at `index`, or to its end."""
        for place, node in enumerate(self.nodes, len(graph.node) if index is None else index):
            graph.node.insert(place, node)
        self.nodes.clear()

    @contextmanager
    def record(self, *start: NodeProto) -> Iterator[list[NodeProto]]:
        """Send new nodes to another list, such as a subgraph's."""
        outer, self.nodes = self.nodes, list(start)
        yield self.nodes
        self.nodes = outer

    def constant(self, values: Any, dtype: int) -> Value:
        array = np.asarray(values, helper.tensor_dtype_to_np_dtype(dtype))
        [name] = self.add("Constant", [], value=numpy_helper.from_array(array))
        return Value(self, name, dtype, array.shape, array)

    def integers(self, sizes: Iterable[Size]) -> Value:
        sizes = list(sizes)
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, INT64)
        first, *rest = (self.integers([n]) if isinstance(n, int) else n for n in sizes)
        return first.apply("Concat", *rest, axis=0) if rest else first

    def arange(self, stop: Size) -> Value:
        """0, 1, 2... as int64."""
        zero = self.constant(0, INT64)
        return zero.apply("Range", zero.number(stop), 1)


@dataclass(frozen=True, eq=False)
class Value:
    """An ONNX value, whose methods add nodes to its tape. A new value's shape is not inferred.

    `pad` needs opset 18, `test` needs 16, and the other methods suit 11.
    """

    tape: Tape
    name: str
    dtype: int = TensorProto.UNDEFINED
    dims: Dims | None = None
    constant: Array | None = None

    @property
    def shape(self) -> Dims:
        if self.dims is None:
            raise Unsupported("works on a value whose rank cannot be inferred")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_whole(self) -> bool:
        return TensorProto.DataType.Name(self.dtype).startswith(_WHOLE)

    def assume_shape(self, dims: Dims | None) -> Value:
        """The same value, with what is known of its shape."""
        return replace(self, dims=dims)

    def size(self, axis: int) -> Size:
        known = self.dims[axis] if self.dims else ""
        if isinstance(known, int):
            return known
        holder, axis = self.tape.input_sizes.get(known, (self, axis))
        if self.tape.opset < _SHAPE_HAS_BOUNDS:
            return holder.apply("Shape", dtype=INT64).apply("Gather", self.tape.integers([axis]))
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
            raise Unsupported(f"has {what} that are not constant")
        return [int(item) for item in self.constant.ravel()]

    def operand(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.tape.constant(other, self.dtype)

    def apply(self, op: str, *others: Operand | None, dtype: int = 0, **attributes: Any) -> Value:
        """Any ONNX operator, with this value first. Numbers become constants of its type."""
        inputs = [self, *(None if item is None else self.operand(item) for item in others)]
        [name] = self.tape.add(op, inputs, **attributes)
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
    # Sizes are never negative, so Div rounds them down.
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
        return self.apply("Reshape", other.shape_value()).assume_shape(other.dims)

    def transpose(self, *order: int) -> Value:
        return self.apply("Transpose", perm=order)

    def swap(self, first: int, second: int, rank: int) -> Value:
        order = list(range(rank))
        order[first], order[second] = order[second], order[first]
        return self.transpose(*order)

    def unsqueeze(self, *axes: int) -> Value:
        if axes and self.tape.opset < _AXES_AS_INPUT:
            return self.apply("Unsqueeze", axes=axes)
        return self.apply("Unsqueeze", self.tape.integers(axes)) if axes else self

    def sum(self, axes: Iterable[int], *, keep: bool = False) -> Value:
        return self.reduce("ReduceSum", axes, keep=keep)

    def sum_per_channel(self, rank: int) -> Value:
        return self.sum([0, *range(2, rank)])

    def reduce(self, op: str, axes: Iterable[int], *, keep: bool = False) -> Value:
        axes, since = list(axes), _AXES_AS_INPUT if op == "ReduceSum" else _REDUCED_AXES_AS_INPUT
        if axes and self.tape.opset < since:
            return self.apply(op, axes=axes, keepdims=int(keep))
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
        return self.operand(0).apply("Expand", self.shape_value()).assume_shape(self.dims)

    def number(self, size: Size) -> Value:
        """A size as a scalar of this value's type."""
        return self.operand(size) if isinstance(size, int) else size.reshape().cast(self.dtype)


Operand = Value | float
# A size is a number, or an int64 vector of one element.
Size = int | Value
Scope = Mapping[str, Value]


def take_larger(size: Size, least: int) -> Size:
    return max(size, least) if isinstance(size, int) else size.apply("Max", least)


def declare(value: Value) -> ValueInfoProto:
    return helper.make_tensor_value_info(value.name, value.dtype, None)


def read_scope(graph: GraphProto, tape: Tape, outer: Scope) -> Scope:
    """Every value that the nodes of a graph can see, once its shapes have been inferred."""
    values = {
        name: Value(tape, name, TensorProto.FLOAT) for node in graph.node for name in node.output
    }
    for info in (*graph.input, *graph.output, *graph.value_info):
        if dtype := info.type.tensor_type.elem_type:
            values[info.name] = Value(tape, info.name, dtype, _read_dims(info))
        else:
            values.setdefault(info.name, Value(tape, info.name, TensorProto.FLOAT))
    for tensor in graph.initializer:
        values[tensor.name] = _read_tensor(tape, tensor.name, tensor)
    for node in graph.node:
        if get_operator(node) == "Constant":
            [(kind, content)] = read_attributes(node).items()
            if kind.startswith(("value_int", "value_float")):
                array = np.array(content, np.int64 if "int" in kind else np.float32)
                content = numpy_helper.from_array(array)
            if isinstance(content, TensorProto):
                values[node.output[0]] = _read_tensor(tape, node.output[0], content)
    return {**outer, **values}


def _read_dims(info: ValueInfoProto) -> Dims | None:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or f"{info.name}:{axis}"
        for axis, dim in enumerate(tensor.shape.dim)
    )


def _read_tensor(tape: Tape, name: str, tensor: TensorProto) -> Value:
    content = numpy_helper.to_array(tensor) if is_small(tensor) else None
    return Value(tape, name, tensor.data_type, tuple(tensor.dims), content)
