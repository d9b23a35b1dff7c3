"""Decides whether a foreign graph can be given inputs that have a size of zero.

Some of onnxruntime's kernels, such as GRU and Einsum, end the whole process on an empty tensor. So
one may only reach operators that are known to take it, as a cache reaches its Concat.
"""

from collections.abc import Collection

from onnx import GraphProto

from ndserve.errors import InputError, listed
from ndserve.gradients.graphs import bodies_of, leading_to, operator_of, reads

_TAKING_EMPTY = frozenset(
    """Abs Add And Cast CastLike Clip Concat CumSum Div Equal Erf Exp Expand Flatten Gather Gelu
    Greater Identity LeakyRelu Less Log MatMul Max Min Mul Neg Not Or Pow ReduceMax ReduceMean
    ReduceMin ReduceSum Relu Reshape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Transpose
    Unsqueeze Where""".split()
)
_READING_SHAPES = ("Shape", "Size")
# Each joins its past keys and values to the new ones itself, and the past starts at this operand.
_PAST_OPERAND = {
    "Attention": 4,
    "com.microsoft.Attention": 4,
    "com.microsoft.GroupQueryAttention": 3,
    "com.microsoft.MultiHeadAttention": 6,
}


def check_empty_inputs(graph: GraphProto, names: Collection[str]) -> None:
    if operator := _find_refuser(graph, set(names)):
        raise InputError(
            f"the input {listed(sorted(names))} has a size of zero, and would bring it to the "
            f"operator {operator}, which is not known to take an empty tensor"
        )


def _find_refuser(graph: GraphProto, empty: set[str]) -> str | None:
    """`empty` grows by every value that may be empty."""
    values = [name for node in graph.node for name in node.output]
    for node in leading_to(values, graph.node):
        operator = operator_of(node)
        if operator in _READING_SHAPES or empty.isdisjoint(reads(node)):
            continue
        if operator == "If" and empty.isdisjoint(node.input):
            for body in bodies_of(node):
                if refuser := _find_refuser(body, empty):
                    return refuser
                results = zip(node.output, body.output, strict=True)
                empty.update([name for name, inner in results if inner.name in empty])
        elif operator in _PAST_OPERAND and empty.isdisjoint(node.input[: _PAST_OPERAND[operator]]):
            continue
        elif operator not in _TAKING_EMPTY:
            return operator
        elif operator != "Concat" or empty.issuperset(node.input):
            empty.update(node.output)
    return None
