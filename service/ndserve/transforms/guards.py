"""Makes a foreign graph safe for inputs that have a size of zero.

Some of onnxruntime's kernels, such as GRU and Einsum, end the whole process on an empty tensor.
Only a run tells which tensors are empty, so a guard stands before each operator that is not known
to take one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from ndserve.core.source import Graph
from ndserve.transforms.graphs import (
    bodies_of,
    find_look_ups,
    leading_to,
    operator_of,
    reads,
    stored_shapes,
)

_TAKING_EMPTY = frozenset(
    """Abs Add And Cast CastLike Clip Concat ConstantOfShape CumSum Div Equal Erf Exp Expand Flatten
    Gather Gelu Greater Identity If LeakyRelu Less Log Loop MatMul Max Min Mul Neg Not Or Pow
    ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Shape Sigmoid Size Slice Softmax Split
    Sqrt Squeeze Sub Tanh Transpose Unsqueeze Where""".split()
)
# Each joins its past keys and values to the new ones itself, and the past starts at this operand.
_PAST_OPERAND = {
    "Attention": 4,
    "com.microsoft.Attention": 4,
    "com.microsoft.GroupQueryAttention": 3,
    "com.microsoft.MultiHeadAttention": 6,
}


def guard_against_empty(graph: GraphProto, inputs: Iterable[str]) -> None:
    _guard(graph, set(inputs), count())


def _guard(graph: GraphProto, varying: set[str], numbers: Iterator[int]) -> None:
    """`varying` grows by every value that depends on an input, or on its shape."""
    nodes = GraphProto().node
    values = [name for node in graph.node for name in node.output]
    for node in leading_to(values, graph.node):
        if not varying.isdisjoint(reads(node)):
            for body in bodies_of(node):
                _guard(body, varying | {value.name for value in body.input}, numbers)
            for index, name in enumerate(node.input[: _count_guarded(node)]):
                if name in varying:
                    node.input[index] = f"not_empty/{next(numbers)}"
                    nodes.extend(_guard_nodes(name, node.input[index], operator_of(node)))
            varying.update(filter(None, node.output))
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def _count_guarded(node: NodeProto) -> int:
    operator = operator_of(node)
    # The operands of these need not be tensors, and they only hold or hand on what they get.
    if operator in _TAKING_EMPTY or operator.startswith(("Optional", "Sequence", "ConcatFrom")):
        return 0
    return _PAST_OPERAND.get(operator, len(node.input))


def _guard_nodes(value: str, result: str, operator: str) -> list[NodeProto]:
    """They reshape a tensor to its own shape, or an empty one to a larger shape, which fails."""
    shape, size, is_full, is_empty, extra, target = (f"{result}/{n}" for n in range(6))
    # onnxruntime's error quotes the name of the node that failed.
    name = f"{operator} is not known to take the empty tensor that a size of zero gives ({result})"
    return [
        helper.make_node("Shape", [value], [shape]),
        helper.make_node("Size", [value], [size]),
        helper.make_node("Cast", [size], [is_full], to=TensorProto.BOOL),
        helper.make_node("Not", [is_full], [is_empty]),
        helper.make_node("Cast", [is_empty], [extra], to=TensorProto.INT64),
        helper.make_node("Add", [shape, extra], [target]),
        helper.make_node("Reshape", [value, target], [result], name),
    ]


def guard_look_ups(graph: Graph) -> Graph:
    model = onnx.load_from_string(graph.model)
    stored = stored_shapes(model.graph)
    checks = dict(graph.checks)
    for numbers, length in list(find_look_ups(model.graph)):
        if numbers in stored:
            continue
        check = f"guard/{len(checks)}"
        checks[check] = f"the input leads to a row number outside a table of {length} rows"
        half, bound, *steps = (f"{check}/{n}" for n in range(5))
        # The numbers from -length to length - 1 are those within `length` of -0.5.
        model.graph.node.extend([
            helper.make_node("Constant", [], [half], value=_scalar(0.5)),
            helper.make_node("Constant", [], [bound], value=_scalar(length)),
            helper.make_node("Cast", [numbers], [steps[0]], to=TensorProto.FLOAT),
            helper.make_node("Add", [steps[0], half], [steps[1]]),
            helper.make_node("Abs", [steps[1]], [steps[2]]),
            helper.make_node("Sub", [steps[2], bound], [check]),
        ])  # fmt: skip
        model.graph.output.add(name=check)
    if checks == graph.checks:
        return graph
    return replace(graph, model=model.SerializeToString(), checks=checks)


def _scalar(value: float) -> TensorProto:
    return numpy_helper.from_array(np.array(value, np.float32))
