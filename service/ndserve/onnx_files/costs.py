"""What the time of a foreign graph's run depends on."""

from onnx import ModelProto, NodeProto

from ndserve.gradients.graphs import has_operator
from ndserve.source import LOOPING_OPERATORS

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
