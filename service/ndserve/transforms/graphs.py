"""ONNX graphs: what a node depends on, the nodes' order, and what is known of each value."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ndserve.transforms.builder import Dims, Tape, Value

Scope = Mapping[str, Value]

# Rules read only such constants as axes and bounds.
_LARGEST_CONSTANT = 64


def operator_of(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def attributes_of(node: NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {item.name: plain(helper.get_attribute_value(item)) for item in node.attribute}


def bodies_of(node: NodeProto) -> list[GraphProto]:
    return [item.g for item in node.attribute if item.HasField("g")]


def walk_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those in their bodies at any depth."""
    for node in nodes:
        yield node
        for body in bodies_of(node):
            yield from walk_nodes(body.node)


def has_operator(nodes: Iterable[NodeProto], operators: Collection[str]) -> bool:
    return any(node.op_type in operators for node in walk_nodes(nodes))


def with_nested(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from with_nested(body)


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and what its bodies take from the graph around them."""
    names = [name for name in node.input if name]
    return names + [name for body in bodies_of(node) for name in captured(body)]


def captured(body: GraphProto) -> list[str]:
    own = {item.name for items in (body.input, body.initializer) for item in items}
    own.update(name for node in body.node for name in node.output)
    used = [*(name for node in body.node for name in reads(node)), *(y.name for y in body.output)]
    return [name for name in dict.fromkeys(used) if name not in own]


def leading_to(names: Iterable[str], nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes that these values need, each after those that feed it, which a file may not do."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    feeders: dict[int, list[int]] = {}
    pending = [makers[name] for name in names if name in makers]
    while pending:
        if (index := pending.pop()) not in feeders:
            feeders[index] = [makers[name] for name in reads(nodes[index]) if name in makers]
            pending += feeders[index]
    return [nodes[index] for index in TopologicalSorter(feeders).static_order()]


def find_origin(name: str, makers: Mapping[str, NodeProto], through: Collection[str]) -> str:
    """The value that became this one as the first input of a chain of these operators."""
    # A damaged file may have a cycle.
    for _ in makers:
        node = makers.get(name)
        if node is None or operator_of(node) not in through or not node.input:
            break
        name = node.input[0]
    return name


def stored_shapes(graph: GraphProto) -> dict[str, Sequence[int]]:
    """Of the initializers and the Constant nodes."""
    shapes: dict[str, Sequence[int]] = {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        if operator_of(node) == "Constant" and node.attribute and node.output:
            item = node.attribute[0]
            listed = len(item.floats) + len(item.ints)
            shapes[node.output[0]] = [listed] if listed else item.t.dims or item.sparse_tensor.dims
    return shapes


def find_look_ups(graph: GraphProto) -> Iterator[tuple[str, int]]:
    """For each Gather from a stored table: its row numbers, and the table's length."""
    makers = {name: node for node in graph.node for name in node.output}
    shapes = stored_shapes(graph)
    for node in graph.node:
        if operator_of(node) == "Gather" and len(node.input) == 2:
            table = find_origin(node.input[0], makers, ("Cast", "DequantizeLinear", "Identity"))
            shape, axis = shapes.get(table, ()), next((item.i for item in node.attribute), 0)
            if -len(shape) <= axis < len(shape):
                yield node.input[1], shape[axis]


def set_nodes(graph: GraphProto, nodes: Sequence[NodeProto]) -> None:
    """Leave the graph with those of `nodes` that its outputs need."""
    kept = GraphProto(node=leading_to((y.name for y in graph.output), nodes))
    del graph.node[:]
    graph.node.extend(kept.node)


def pool_first(graph: GraphProto, rectifiers: Collection[str]) -> None:
    """Move Relu or LeakyRelu behind a MaxPool: the results are the same, from fewer values."""
    readers = Counter(name for node in graph.node for name in reads(node))
    readers.update(value.name for value in graph.output)
    makers = {node.output[0]: node for node in graph.node if operator_of(node) in rectifiers}
    for pool in graph.node:
        if operator_of(pool) != "MaxPool" or len(pool.output) > 1 or readers[pool.input[0]] > 1:
            continue
        rectifier = makers.pop(pool.input[0], None)
        if rectifier is None or any(item.f < 0 for item in rectifier.attribute):
            continue
        first, second = deepcopy(pool), deepcopy(rectifier)
        middle = f"{pool.output[0]}/before_activation"
        first.input[0], first.output[0] = rectifier.input[0], middle
        second.input[0], second.output[0] = middle, pool.output[0]
        rectifier.CopyFrom(first)
        pool.CopyFrom(second)


def declared(value: Value) -> ValueInfoProto:
    return helper.make_tensor_value_info(value.name, value.dtype, None)


def scope_of(graph: GraphProto, tape: Tape, outer: Scope) -> Scope:
    """Every value that the nodes of a graph can see, once its shapes have been inferred."""
    values = {
        name: Value(tape, name, TensorProto.FLOAT) for node in graph.node for name in node.output
    }
    for info in (*graph.input, *graph.output, *graph.value_info):
        if dtype := info.type.tensor_type.elem_type:
            values[info.name] = Value(tape, info.name, dtype, _dims(info))
        else:
            values.setdefault(info.name, Value(tape, info.name, TensorProto.FLOAT))
    for tensor in graph.initializer:
        values[tensor.name] = _stored(tape, tensor.name, tensor)
    for node in graph.node:
        if operator_of(node) == "Constant":
            [(kind, content)] = attributes_of(node).items()
            if kind.startswith(("value_int", "value_float")):
                array = np.array(content, np.int64 if "int" in kind else np.float32)
                content = numpy_helper.from_array(array)
            if isinstance(content, TensorProto):
                values[node.output[0]] = _stored(tape, node.output[0], content)
    return {**outer, **values}


def _dims(info: ValueInfoProto) -> Dims | None:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or f"{info.name}:{axis}"
        for axis, dim in enumerate(tensor.shape.dim)
    )


def _stored(tape: Tape, name: str, tensor: TensorProto) -> Value:
    small = np.prod(tensor.dims) <= _LARGEST_CONSTANT and not tensor.external_data
    content = numpy_helper.to_array(tensor) if small else None
    return Value(tape, name, tensor.data_type, tuple(tensor.dims), content)
