"""Finds which values of a foreign graph depend on its inputs, and in what way."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from onnx import GraphProto, ModelProto, NodeProto

from ndserve.core.source import LOOPING_OPERATORS
from ndserve.core.walks import MOVES, find_reachable
from ndserve.transforms.graphs import (
    find_origin,
    get_operator,
    get_subgraphs,
    has_operator,
    list_reads,
)

# This gives each operator's first operand whose values set the size of its result.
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
# These operators take only a shape or a type from their inputs.
_IGNORING_VALUES = frozenset("EyeLike RandomNormalLike RandomUniformLike Shape Size".split())
# These operators hand on the values of their first input. The other inputs say which and how.
_HANDING_ON = frozenset("CastLike Expand Reshape Slice Split Squeeze Tile Unsqueeze".split())
# Each of these operators gives as many results as it finds.
_FINDING = frozenset("Compress NonMaxSuppression NonZero Unique".split())
# The cost of these grows with the length of a text, which no shape tells.
_READING_TEXTS = frozenset(
    "RegexFullMatch StringConcat StringNormalizer StringSplit Tokenizer".split()
)
# These operators give each value of their first input once or more.
_KEEPING_ALL = (MOVES - {"Gather", "Slice"}) | {"Cast", "Tile"}


def has_loops(model: ModelProto) -> bool:
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    return any(has_operator(nodes, LOOPING_OPERATORS) for nodes in bodies)


def is_steady(model: ModelProto) -> bool:
    """Whether the inputs' shapes alone decide the cost. When in doubt, they do not."""
    graph = model.graph
    valued = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if get_subgraphs(node) or node.op_type in _READING_TEXTS:
            return False
        # A recurrent operator's lengths size nothing, but they set its number of steps.
        lengths = node.input[4:5] if node.op_type in ("GRU", "LSTM", "RNN") else []
        if not valued.isdisjoint([*_list_sizing(node), *lengths]):
            return False
        if node.op_type not in ("Shape", "Size") and not valued.isdisjoint(node.input):
            valued.update(filter(None, node.output))
    return not model.functions


def find_computed(graph: GraphProto, inputs: Iterable[str]) -> set[str]:
    """The values that are computed from these inputs' values. Any other is made of weights."""
    shapes = find_stored_shapes(graph)

    def list_sources(node: NodeProto) -> Sequence[str]:
        # A lone number that fills a tensor is no weight.
        is_fill = any(math.prod(shapes.get(name, [0])) == 1 for name in node.input[:1])
        hands_on = node.op_type in _HANDING_ON and not is_fill
        return node.input[:1] if hands_on else _list_value_reads(node)

    return _follow(graph, inputs, list_sources)


def find_sized_by_values(model: ModelProto, inputs: Collection[str]) -> frozenset[str]:
    """The values whose first axis may count something else than rows, though it looks alike."""
    graph = model.graph
    valued = _follow(graph, inputs, _list_value_reads)
    finding = _FINDING | {x.name for x in model.functions if has_operator(x.node, _FINDING)}
    found = [y for x in graph.node if has_operator([x], finding) for y in x.output if y in valued]
    found += [y for x in graph.node if _drops_stop_words(x) for y in x.output if y in valued]
    sized = [y for x in graph.node if not valued.isdisjoint(_list_sizing(x)) for y in x.output]
    for loop in (x for x in graph.node if x.op_type == "Loop" and valued.intersection(x.input[:2])):
        # A Loop's outputs are the values that it carries, then those that gain a row in each turn.
        sized += loop.output[len(loop.input[2:]) :]
    first_axes = {
        value.name: axis.dim_param
        for value in (*graph.input, *graph.output)
        for axis in value.type.tensor_type.shape.dim[:1]
    }
    # A file's own word settles the doubt, but not for findings, which exporters often misname.
    batch_names = {first_axes.get(name) for name in inputs} - {None, ""}
    vouched = {name for name, axis in first_axes.items() if axis in batch_names}

    def list_shaping(node: NodeProto) -> Sequence[str]:
        return node.input[:1] if node.op_type.startswith("Scatter") else list_reads(node)

    doubtful = _follow(graph, sized, list_shaping) - vouched
    return frozenset(_follow(graph, found, list_shaping) | doubtful)


def find_stored_shapes(graph: GraphProto) -> dict[str, Sequence[int]]:
    """The shapes of the initializers and of the Constant nodes."""
    shapes: dict[str, Sequence[int]] = {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        if get_operator(node) == "Constant" and node.attribute and node.output:
            item = node.attribute[0]
            listed = len(item.floats) + len(item.ints)
            shapes[node.output[0]] = [listed] if listed else item.t.dims or item.sparse_tensor.dims
    return shapes


def find_look_ups(graph: GraphProto) -> Iterator[tuple[str, int]]:
    """For each Gather from a stored table: its row numbers, and the table's length."""
    makers = {name: node for node in graph.node for name in node.output}
    shapes = find_stored_shapes(graph)
    for node in graph.node:
        if get_operator(node) == "Gather" and len(node.input) == 2:
            table = find_origin(node.input[0], makers, ("Cast", "DequantizeLinear", "Identity"))
            shape, axis = shapes.get(table, ()), next((item.i for item in node.attribute), 0)
            if -len(shape) <= axis < len(shape):
                yield node.input[1], shape[axis]


def find_vocabularies(graph: GraphProto) -> dict[str, int]:
    """For each value that holds row numbers of stored tables, the length of the shortest."""
    makers = {name: node for node in graph.node for name in node.output}
    found: dict[str, int] = {}
    for numbers, length in find_look_ups(graph):
        name = find_origin(numbers, makers, _KEEPING_ALL)
        found[name] = min(length, found.get(name, length))
    return found


def _drops_stop_words(node: NodeProto) -> bool:
    return any(item.name == "stopwords" and item.strings for item in node.attribute)


def _list_sizing(node: NodeProto) -> list[str]:
    return node.input[_SIZED_BY.get(node.op_type, len(node.input)) :]


def _list_value_reads(node: NodeProto) -> list[str]:
    return [] if node.op_type in _IGNORING_VALUES else list_reads(node)


def _follow(
    graph: GraphProto, starts: Iterable[str], operands: Callable[[NodeProto], Iterable[str]]
) -> set[str]:
    """The starts and all that they lead to. A file need not list its nodes in order."""
    results: dict[str, list[str]] = {}
    for node in graph.node:
        for name in operands(node):
            results.setdefault(name, []).extend(filter(None, node.output))
    return set(find_reachable(filter(None, starts), lambda name: results.get(name, ())))
