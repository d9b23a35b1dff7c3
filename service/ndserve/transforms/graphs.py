"""Walks and reorders ONNX graphs: what a node reads, and which nodes a value needs."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from graphlib import TopologicalSorter
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from ndserve.core.card import FREE, Shape
from ndserve.core.source import Array
from ndserve.core.walks import find_reachable

# The gradient rules are written for this opset, and so are most of a `Value`'s methods.
OPSET = 21
# Reading a damaged node or tensor raises these. onnxruntime refuses the graph later, and says why.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
POOLS = ("AveragePool", "MaxPool")
# The name of an operator that draws random numbers starts with one of these.
RANDOM = ("Random", "Bernoulli", "Multinomial")
_STANDARD_DOMAINS = ("", "ai.onnx")
_LARGEST_CONSTANT = 64


def get_opset(model: ModelProto) -> int:
    versions = (item.version for item in model.opset_import if item.domain in _STANDARD_DOMAINS)
    return max(versions, default=OPSET)


def get_operator(node: NodeProto) -> str:
    return node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def read_attributes(node: NodeProto) -> dict[str, Any]:
    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(item) for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {item.name: decode(helper.get_attribute_value(item)) for item in node.attribute}


def read_shape(kind: TypeProto) -> Shape | None:
    """Give None where not even the rank is declared."""
    sizes = tuple(x.dim_value if x.dim_value > 0 else FREE for x in kind.tensor_type.shape.dim)
    return sizes if kind.tensor_type.HasField("shape") else None


def get_subgraphs(node: NodeProto) -> list[GraphProto]:
    return [item.g for item in node.attribute if item.HasField("g")]


def walk_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those in their bodies at any depth."""
    for node in nodes:
        yield node
        for body in get_subgraphs(node):
            yield from walk_nodes(body.node)


def has_operator(nodes: Iterable[NodeProto], operators: Collection[str]) -> bool:
    return any(node.op_type in operators for node in walk_nodes(nodes))


def walk_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in get_subgraphs(node):
            yield from walk_graphs(body)


def list_reads(node: NodeProto) -> list[str]:
    """A node's inputs, and what its bodies take from the graph around them."""
    names = [name for name in node.input if name]
    return names + [name for body in get_subgraphs(node) for name in list_captures(body)]


def list_captures(body: GraphProto) -> list[str]:
    """The values that a subgraph takes from the graphs around it."""
    own = {item.name for items in (body.input, body.initializer) for item in items}
    own.update(name for node in body.node for name in node.output)
    used = [name for node in body.node for name in list_reads(node)] + [y.name for y in body.output]
    return [name for name in dict.fromkeys(used) if name not in own]


def count_readers(graph: GraphProto) -> Counter[str]:
    """The caller counts as a reader of each output."""
    names = (name for node in graph.node for name in list_reads(node))
    return Counter([*names, *(y.name for y in graph.output)])


def find_ancestors(names: Iterable[str], nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The nodes that these values need, each after those that feed it, which a file may not do."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    feeders = find_reachable(
        (makers[name] for name in names if name in makers),
        lambda index: [makers[name] for name in list_reads(nodes[index]) if name in makers],
    )
    return [nodes[index] for index in TopologicalSorter(feeders).static_order()]


def find_origin(name: str, makers: Mapping[str, NodeProto], through: Collection[str]) -> str:
    """The value that became this one as the first input of a chain of these operators."""
    # A damaged file may have a cycle.
    for _ in makers:
        node = makers.get(name)
        if node is None or get_operator(node) not in through or not node.input:
            break
        name = node.input[0]
    return name


def is_small(tensor: TensorProto, limit: int = _LARGEST_CONSTANT) -> bool:
    """Whether a stored tensor is cheap to read and copy, as axes and bounds are."""
    return math.prod(tensor.dims) <= limit and not tensor.external_data


def read_values(tensor: TensorProto, weights: Mapping[str, Array]) -> Array:
    if tensor.data_location != TensorProto.EXTERNAL:
        return numpy_helper.to_array(tensor)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return weights[tensor.external_data[0].value].view(dtype).reshape(tensor.dims)


def set_location(tensor: TensorProto, location: str) -> None:
    """Have a tensor's values lie outside the graph, under this key of its weights."""
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    tensor.external_data.add(key="location", value=location)


def remove_weight_inputs(graph: GraphProto) -> None:
    """Make constants of the initializers that are also listed as inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    for value in [value for value in graph.input if value.name in weights]:
        graph.input.remove(value)


def strip_weights(graph: GraphProto, limit: int = _LARGEST_CONSTANT) -> GraphProto:
    """A copy whose large initializers are inputs, since onnx's tools copy a model several times."""
    small = [tensor for tensor in graph.initializer if is_small(tensor, limit)]
    declared = {tensor.name for tensor in small} | {value.name for value in graph.input}
    large = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if tensor.name not in declared
    ]
    return helper.make_graph(graph.node, "light", [*graph.input, *large], graph.output, small)


def strip_claims(model: ModelProto) -> ModelProto:
    """A copy to infer shapes on: it has no large weights, and no shapes that a run never checks."""
    light = helper.make_model(
        strip_weights(model.graph),
        opset_imports=model.opset_import,
        functions=model.functions,
        ir_version=model.ir_version,
    )
    for y in light.graph.output:
        y.ClearField("type")
    for x in light.graph.input:
        for size in x.type.tensor_type.shape.dim:
            if size.dim_value <= 0:
                size.Clear()
    return light


def set_nodes(graph: GraphProto, nodes: Sequence[NodeProto]) -> None:
    """Leave the graph with those of `nodes` that its outputs need."""
    kept = GraphProto(node=find_ancestors((y.name for y in graph.output), nodes))
    del graph.node[:]
    graph.node.extend(kept.node)


def rename_value(graph: GraphProto, old: str, new: str) -> None:
    """Rename a value wherever a node reads or writes it, in subgraphs too."""
    for node in walk_nodes(graph.node):
        for names in node.input, node.output:
            names[:] = [new if name == old else name for name in names]


def pool_first(graph: GraphProto, rectifiers: Collection[str]) -> None:
    """Move Relu or LeakyRelu behind a MaxPool: the results are the same, from fewer values."""
    readers = count_readers(graph)
    makers = {node.output[0]: node for node in graph.node if get_operator(node) in rectifiers}
    for pool in graph.node:
        if get_operator(pool) != "MaxPool" or len(pool.output) > 1 or readers[pool.input[0]] > 1:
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
