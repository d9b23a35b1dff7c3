"""What is known of a value in a graph, and how an operator's rule reads its inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from ndserve.core.errors import quoted
from ndserve.transforms.graphs import is_small
from ndserve.transforms.rows.sizes import Size, Sizes, Unproven, has_batch, make_symbol, require

# Arithmetic on shapes has no more items than this, and no tensor has more axes.
MOST_ITEMS = 64
INTEGERS = (TensorProto.INT64, TensorProto.INT32)

# None is a number that is not known, but is the same in any batch.
Item: TypeAlias = Size | None
Items: TypeAlias = tuple[Item, ...]


class Index(NamedTuple):
    """Row r holds r * stride plus what it would hold alone, which is from 0 to span - 1."""

    stride: Size
    span: Size


ROW_NUMBER = Index(stride=1, span=1)


@dataclass(slots=True)
class Value:
    """A tensor that is either the same in any batch, or has rows along one axis.

    That axis is the one whose size has the batch in it. Along it lies what the first row would
    give alone, then what the second would, and so on. A leak voids this, but not the shape.
    """

    # None where not even the rank is known, which is never so for rows.
    sizes: Sizes | None
    # The content of a small tensor of integers, such as a shape.
    items: Items | None = None
    index: Index | None = None
    # Whether the last axis holds coordinates, of which only the first is the row's number.
    starts_with_row: bool = False
    # Says how the batch size or a row's number got into the content.
    leak: str | None = None
    # Rows of tokens are filled up with this, to the length of the batch's longest.
    padding: bytes | None = None
    row_axis: int | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        require(len(self.sizes or ()) <= MOST_ITEMS and len(self.items or ()) <= MOST_ITEMS)
        for axis, size in enumerate(self.sizes or ()):
            if has_batch(size):
                require(self.row_axis is None)
                self.row_axis = axis

    @property
    def shape(self) -> Sizes:
        if self.sizes is None:
            raise Unproven
        return self.sizes

    @property
    def is_shared(self) -> bool:
        return self.row_axis is None and self.leak is None

    def find_axis(self, axis: int) -> int:
        """Count an axis from the front."""
        return range(len(self.shape))[axis]

    def spare_rows(self, axis: int) -> int:
        """Count an axis from the front, and require that the rows do not lie along it."""
        require(not has_batch(self.shape[axis]))
        return self.find_axis(axis)

    def resize(self, axis: int, *sizes: Size) -> "Value":
        """A value with these sizes in place of one axis, along which the rows may not lie."""
        axis = self.spare_rows(axis)
        return Value((*self.shape[:axis], *sizes, *self.shape[axis + 1 :]))

    def list_items(self) -> Items | None:
        if self.items is not None or not self.is_shared:
            return self.items
        count = count_items(self.sizes)
        return None if count is None else (None,) * count


def count_items(shape: Sizes | None) -> int | None:
    """Give None unless the shape is fixed and small."""
    fixed = [size for size in shape or () if isinstance(size, int)]
    count = math.prod(fixed)
    return count if shape is not None and len(fixed) == len(shape) and count <= MOST_ITEMS else None


def read_tensor(tensor: TensorProto) -> Value:
    has_items = tensor.data_type in (*INTEGERS, TensorProto.BOOL) and is_small(tensor, MOST_ITEMS)
    items = tuple(numpy_helper.to_array(tensor).ravel().tolist()) if has_items else None
    return Value(tuple(tensor.dims), items)


def to_size(item: Item) -> Size:
    return make_symbol() if item is None else item


class Context(Protocol):
    opset: int
    stored: dict[str, TensorProto]

    def infer_shape(self, name: str) -> Sizes | None: ...

    def follow_body(self, body: GraphProto, inputs: Sequence[Value]) -> list[Value]: ...


class Call:
    """One node, with what is known of its inputs."""

    def __init__(
        self, node: NodeProto, operator: str, inputs: list[Value | None], context: Context
    ) -> None:
        self.node, self.operator, self.inputs, self.context = node, operator, inputs, context
        # The rule has accounted for the content of these inputs, so their leaks end here.
        self.understood: set[int] = set()

    def __getitem__(self, position: int) -> Value:
        if (value := self.inputs[position]) is None:
            raise Unproven
        return value

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def list_inputs(self, start: int = 0) -> list[Value]:
        return [value for value in self.inputs[start:] if value is not None]

    def require_shared(self, start: int = 1) -> None:
        """The inputs from this one on are parameters, and may not vary with the batch."""
        require(all(value.is_shared for value in self.list_inputs(start)))

    def get(self, attribute: str, default: Any = None) -> Any:
        for item in self.node.attribute:
            if item.name == attribute:
                return helper.get_attribute_value(item)
        return default

    def read_flag(self, attribute: str, default: bool = False) -> bool:
        # onnxruntime takes any other number as true in some operators, and as false in others.
        require((flag := self.get(attribute, default)) in (0, 1))
        return bool(flag)

    def read_items(self, position: int, attribute: str = "") -> Items:
        """Read an input, or the attribute that older opsets have in its place."""
        if not self.has(position):
            return tuple(self.get(attribute, ()))
        if (items := self[position].list_items()) is None:
            raise Unproven
        self.understood.add(position)
        return items

    def read_integers(self, position: int, attribute: str = "") -> list[int]:
        items = self.read_items(position, attribute)
        integers = [item for item in items if isinstance(item, int)]
        require(len(integers) == len(items))
        return integers

    def read_floats(self, position: int) -> list[float]:
        tensor = self.context.stored[self.node.input[position]]
        require(is_small(tensor))
        return list(numpy_helper.to_array(tensor).ravel())

    def infer_sizes(self, kept: Sequence[Size | None], output: int = 0) -> Value:
        """Complete a shape with ONNX's own inference. The gaps must be the same in any batch."""
        inferred = self.context.infer_shape(self.node.output[output]) or [None] * len(kept)
        pairs = zip(kept, inferred, strict=True)
        return Value(tuple(to_size(other) if size is None else size for size, other in pairs))

    def describe(self, what: str) -> str:
        node = self.node
        label = f"node {quoted(node.name)}" if node.name else f"output {quoted(node.output[0])}"
        return f"the operator {node.op_type} ({label}) {what}"


# An output that a rule leaves out, or gives as None, may not be used.
Rule: TypeAlias = Callable[[Call], Value | Sequence[Value | None]]
RULES: dict[str, Rule] = {}


def rule(operators: str, contrib: str = "", ml: str = "") -> Callable[[Rule], Rule]:
    """Register a rule for standard operators, for onnxruntime's own, and for ai.onnx.ml's."""

    def register(function: Rule) -> Rule:
        names = operators.split() + [f"com.microsoft.{name}" for name in contrib.split()]
        names += [f"ai.onnx.ml.{name}" for name in ml.split()]
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
