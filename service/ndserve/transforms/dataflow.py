"""Which values of a foreign graph depend on its inputs, and in what way."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

from onnx import GraphProto, ModelProto, NodeProto

from ndserve.core.probabilities import MOVES
from ndserve.core.source import LOOPING_OPERATORS
from ndserve.transforms.graphs import (
    find_look_ups,
    find_origin,
    find_stored_shapes,
    has_operator,
    list_reads,
)

# For each operator, the first operand whose values set the size of its result.
_SIZED_BY = {
    **dict.fromkeys(
        """BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix
        NonMaxSuppression NonZero Range Unique""".split(),
        0,
    ),
    **dict.fromkeys(
        """AffineGrid CenterCropPad Col2Im Compress DFT Expand MaxUnpool OneHot Pad Reshape Resize
        RoiAlign STFT Slice Split SplitToSequence Tile TopK Upsample""".split(),
        1,
    ),
}


def sizing_operands(node: NodeProto) -> list[str]:
    return node.input[_SIZED_BY.get(node.op_type, len(node.input)) :]


def has_loops(model: ModelProto) -> bool:
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    return any(has_operator(nodes, LOOPING_OPERATORS) for nodes in bodies)


def is_steady(model: ModelProto) -> bool:
    """Whether the inputs' shapes alone decide the cost. When in doubt, they do not."""
    graph = model.graph
    valued = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if any(item.HasField("g") for item in node.attribute):
            return False
        # A recurrent operator's lengths size nothing, but they set its number of steps.
        lengths = node.input[4:5] if node.op_type in ("GRU", "LSTM", "RNN") else []
        if not valued.isdisjoint([*sizing_operands(node), *lengths]):
            return False
        if node.op_type not in ("Shape", "Size") and not valued.isdisjoint(node.input):
            valued.update(filter(None, node.output))
    return not model.functions


# These take only a shape or a type from their inputs.
_IGNORING_VALUES = frozenset("EyeLike RandomNormalLike RandomUniformLike Shape Size".split())
# These hand on the values of their first input, and the others only say which and how.
_HANDING_ON = frozenset("CastLike Expand Reshape Slice Split Squeeze Tile Unsqueeze".split())
# Each gives as many results as it finds.
_FINDING = frozenset("Compress NonMaxSuppression NonZero Unique".split())
# These give each value of their first input once or more.
_KEEPING_ALL = (MOVES - {"Gather", "Slice"}) | {"Cast", "Tile"}


def find_computed(graph: GraphProto, inputs: Iterable[str]) -> set[str]:
    """The values that are computed from these inputs' values. Any other is made of weights."""
    shapes = find_stored_shapes(graph)

    def operands(node: NodeProto) -> Sequence[str]:
        if node.op_type in _IGNORING_VALUES:
            return ()
        # A lone number that fills a tensor is no weight.
        is_fill = any(math.prod(shapes.get(name, [0])) == 1 for name in node.input[:1])
        return node.input[:1] if node.op_type in _HANDING_ON and not is_fill else list_reads(node)

    return _follow(graph, inputs, operands)


def find_sized_by_values(model: ModelProto, inputs: Collection[str]) -> frozenset[str]:
    """The values whose first axis may count something else than rows, though it looks alike."""
    graph = model.graph
    valued = _follow(
        graph, inputs, lambda x: () if x.op_type in _IGNORING_VALUES else list_reads(x)
    )
    finding = _FINDING | {x.name for x in model.functions if has_operator(x.node, _FINDING)}
    found = [y for x in graph.node if has_operator([x], finding) for y in x.output if y in valued]
    sized = [y for x in graph.node if not valued.isdisjoint(sizing_operands(x)) for y in x.output]
    for loop in (x for x in graph.node if x.op_type == "Loop" and valued.intersection(x.input[:2])):
        # After the values that it carries come those that gain a row in each turn.
        sized += loop.output[len(loop.input[2:]) :]
    first_axes = {
        value.name: axis.dim_param
        for value in (*graph.input, *graph.output)
        for axis in value.type.tensor_type.shape.dim[:1]
    }
    # A file's own word settles the doubt, but not for findings, which exporters often misname.
    batch_names = {first_axes.get(name) for name in inputs} - {None, ""}
    vouched = {name for name, axis in first_axes.items() if axis in batch_names}

    def shaping(node: NodeProto) -> Sequence[str]:
        return node.input[:1] if node.op_type.startswith("Scatter") else list_reads(node)

    return frozenset(_follow(graph, found, shaping) | (_follow(graph, sized, shaping) - vouched))


def find_vocabularies(graph: GraphProto) -> dict[str, int]:
    """For each value that holds row numbers of stored tables, the length of the shortest."""
    makers = {name: node for node in graph.node for name in node.output}
    found: dict[str, int] = {}
    for numbers, length in find_look_ups(graph):
        name = find_origin(numbers, makers, _KEEPING_ALL)
        found[name] = min(length, found.get(name, length))
    return found


def _follow(
    graph: GraphProto, starts: Iterable[str], operands: Callable[[NodeProto], Iterable[str]]
) -> set[str]:
    """The starts and all that they lead to. A file need not list its nodes in order."""
    results: dict[str, list[str]] = {}
    for node in graph.node:
        for name in operands(node):
            results.setdefault(name, []).extend(node.output)
    reached, pending = set(), list(starts)
    while pending:
        if (name := pending.pop()) and name not in reached:
            reached.add(name)
            pending += results.get(name, ())
    return reached
