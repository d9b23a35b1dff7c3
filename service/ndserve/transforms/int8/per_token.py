"""Quantizes a transformer's dense layers with a scale for each token, which is found as it runs.

A few tokens hold values many times larger than the rest, so no fixed scale suits them all. One
scale for a whole batch, as DynamicQuantizeLinear finds, would make a row depend on its neighbours.
"""

from collections.abc import Sequence

from onnx import GraphProto

from ndserve.transforms.int8.editor import Int8Editor
from ndserve.transforms.int8.products import Product, group_by_input
from ndserve.transforms.int8.smoothing import smooth_inputs
from ndserve.transforms.int8.statistics import CalibrationStatistics
from ndserve.transforms.int8.weights import LEAST_SCALE, round_weights

# Each token is brought between -1 and 1, which uint8 holds with these.
_SCALE, _ZERO = 1 / 127, 128


def has_attention(graph: GraphProto) -> bool:
    """Attention is one operator, or else multiplies two computed values."""
    stored = {tensor.name for tensor in graph.initializer}
    return any(
        node.op_type.endswith("Attention")
        or (node.op_type == "MatMul" and stored.isdisjoint(node.input))
        for node in graph.node
    )


def quantize_per_token(
    editor: Int8Editor, products: Sequence[Product], found: CalibrationStatistics
) -> None:
    # In the wide half of a feed-forward block, the large channels differ from text to text.
    smooth_inputs(editor, [x for x in products if len(x.weights) >= x.weights.shape[1]], found)
    for layers in group_by_input(products):
        x = editor.read(layers[0].input)
        largest = x.apply("Abs").reduce("ReduceMax", [-1], keep=True).apply("Max", LEAST_SCALE)
        rounded = editor.round(x / largest, _SCALE, _ZERO)
        for layer in layers:
            # With MatMulInteger, onnxruntime 1.32 would fuse the bias in before the token's scale.
            y = (rounded @ editor.store_weights(layer, round_weights(layer.weights))) * largest
            if layer.bias is not None:
                y += editor.store(layer.bias)
            editor.rename(y, layer.node.output[0])
