"""Brings a float32 graph into the form that quantizes well. Its numbers stay as they are."""

from collections.abc import Sequence
from pathlib import Path

import onnx
import onnxruntime as ort
from onnx import GraphProto, ModelProto, NodeProto, helper, version_converter

from ndserve.gradients.graphs import pool_first
from ndserve.runtime.devices import CPU, quiet_options

# The first with a scale for each channel, and the file version that came with it.
_OPSET, _IR_VERSION = 13, 7


def prepared(model: ModelProto, scratch: Path) -> ModelProto:
    """With normalization folded into convolutions, and each weight a plain initializer."""
    # A weight that is also listed as an input could be overridden, so it would not be folded.
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    if any(item.domain in ("", "ai.onnx") and item.version < _OPSET for item in model.opset_import):
        model = version_converter.convert_version(model, _OPSET)

    options = quiet_options(1)
    # Higher levels bring in operators that only onnxruntime has.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch)
    ort.InferenceSession(model.SerializeToString(), options, [CPU])
    folded = onnx.load(scratch, format="protobuf")
    del folded.opset_import[:]
    folded.opset_import.extend(model.opset_import)
    for number, node in enumerate(folded.graph.node):
        # The quantizer goes by names, and a foreign graph need not have any.
        node.name = f"{node.name or node.op_type}#{number}"
    # In int8 it is a pass of its own over each value.
    pool_first(folded.graph, ["LeakyRelu"])
    return folded


def fence_pools(graph: GraphProto, chosen: Sequence[NodeProto]) -> None:
    """Put a Clip with no bounds after each float32 MaxPool that feeds a chosen node.

    onnxruntime would move the quantization above the pool, and onto a far slower kernel.
    """
    names, read = {node.name for node in chosen}, {node.input[0] for node in chosen}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "MaxPool" and node.name not in names and node.output[0] in read:
            result, node.output[0] = node.output[0], f"{node.output[0]}/unfenced"
            fence = helper.make_node("Clip", node.output[:1], [result], f"{node.name}/fence")
            graph.node.insert(index + 1, fence)
