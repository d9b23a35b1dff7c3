"""Readies a float32 graph for onnxruntime to fold its constants, and so for quantizing."""

from onnx import ModelProto, version_converter

from ndserve.core.errors import ModelError
from ndserve.transforms.graphs import get_opset, remove_weight_inputs
from ndserve.transforms.optimizations import first_token
from ndserve.transforms.optimizations.draft import GraphDraft

_QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
# This opset is the first with a scale for each channel, and this file version came with it.
_OPSET, _IR_VERSION = 13, 7


def prepare_model(model: ModelProto, *, optimize: bool) -> ModelProto:
    if any(node.op_type in _QUANTIZING for node in model.graph.node):
        raise ModelError("this model is quantized already; start from its float32 source")
    # A weight that is also listed as an input could be overridden, so it would not be folded.
    remove_weight_inputs(model.graph)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    if get_opset(model) < _OPSET:
        model = version_converter.convert_version(model, _OPSET)
    if optimize:
        # The other rewrites are made at load, but this one cannot pass through int8's nodes.
        first_token.rewrite(GraphDraft(model, {}, {}, 0))
    return model
