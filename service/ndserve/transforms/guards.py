"""Adds guards to a graph, which refuse the inputs that onnxruntime would mishandle.

Some kernels, such as GRU and Einsum, end the whole process on an empty tensor. On a GPU, Gather
gives zeros for a row number outside its table. Only a run can tell either case.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import onnx
from onnx import GraphProto, NodeProto, TensorProto

from ndserve.core.source import Graph
from ndserve.transforms.builder import INT64, Tape, Value
from ndserve.transforms.dataflow import find_look_ups, find_stored_shapes
from ndserve.transforms.graphs import find_ancestors, get_operator, get_subgraphs, list_reads

_TAKING_EMPTY = frozenset(
    """Abs Add And Cast CastLike Clip Concat ConstantOfShape CumSum Div Equal Erf Exp Expand Flatten
    Gather Gelu Greater Identity If LeakyRelu Less Log Loop MatMul Max Min Mul Neg Not Or Pow
    ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Shape Sigmoid Size Slice Softmax Split
    Sqrt Squeeze Sub Tanh Transpose Unsqueeze Where""".split()
)
# Each of these operators joins its past keys and values, from this operand on, to the new ones.
_PAST_OPERAND = {
    "Attention": 4,
    "com.microsoft.Attention": 4,
    "com.microsoft.GroupQueryAttention": 3,
    "com.microsoft.MultiHeadAttention": 6,
}


def guard_against_empty(graph: GraphProto, inputs: Iterable[str]) -> None:
    """Put a guard before each operator that is not known to take an empty tensor."""
    _guard(graph, set(inputs), count())


def _guard(graph: GraphProto, varying: set[str], numbers: Iterator[int]) -> None:
    """`varying` grows by every value that depends on an input, or on its shape."""
    nodes = GraphProto().node
    values = [name for node in graph.node for name in node.output]
    for node in find_ancestors(values, graph.node):
        if not varying.isdisjoint(list_reads(node)):
            for body in get_subgraphs(node):
                _guard(body, varying | {value.name for value in body.input}, numbers)
            for index, name in enumerate(node.input[: _count_guarded(node)]):
                if name in varying:
                    node.input[index] = f"not_empty/{next(numbers)}"
                    nodes.extend(_make_guard(name, node.input[index], get_operator(node)))
            varying.update(filter(None, node.output))
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def _count_guarded(node: NodeProto) -> int:
    operator = get_operator(node)
    # Operators on optionals and sequences need not get tensors, and only hand on what they get.
    if operator in _TAKING_EMPTY or operator.startswith(("Optional", "Sequence", "ConcatFrom")):
        return 0
    return _PAST_OPERAND.get(operator, len(node.input))


def _make_guard(value: str, result: str, operator: str) -> list[NodeProto]:
    """Reshape a tensor to its own shape, or an empty one to a larger shape, which fails."""
    tape = Tape(f"{result}/")
    x = Value(tape, value)
    is_empty = x.apply("Size", dtype=INT64).cast(TensorProto.BOOL).apply("Not")
    # onnxruntime's error quotes the name of the node that failed.
    name = f"{operator} is not known to take the empty tensor that a size of zero gives ({result})"
    tape.add("Reshape", [x, x.shape_value() + is_empty.cast(INT64)], [result], name)
    return tape.nodes


def guard_look_ups(graph: Graph) -> Graph:
    """Add a check for each Gather from a stored table, which is positive where a row is missing."""
    model = onnx.load_from_string(graph.model)
    stored = find_stored_shapes(model.graph)
    tape, checks = Tape("guard/"), dict(graph.checks)
    for numbers, length in find_look_ups(model.graph):
        if numbers not in stored:
            # The numbers from -length to length - 1 are those within `length` of -0.5.
            over = (Value(tape, numbers).cast(TensorProto.FLOAT) + 0.5).apply("Abs") - length
            checks[over.name] = f"the input leads to a row number outside a table of {length} rows"
            model.graph.output.add(name=over.name)
    if not tape.nodes:
        return graph
    tape.insert_into(model.graph)
    return replace(graph, model=model.SerializeToString(), checks=checks)
