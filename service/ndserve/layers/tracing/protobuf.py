"""Turns a builder's operators into an ONNX model."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from onnx.numpy_helper import from_array

from ndserve.core.source import Array
from ndserve.core.weight_store import LARGE_BYTES
from ndserve.layers.tracing.builder import Body, Builder, Operator
from ndserve.layers.tracing.sizes import Size
from ndserve.layers.tracing.tensor import Tensor

# From opset 22, onnxruntime has no CUDA kernel for MaxPool, Elu, Selu or ThresholdedRelu.
OPSET = 21
IR_VERSION = 10


def to_model(
    g: Builder,
    inputs: Sequence[Tensor],
    outputs: Mapping[str, Tensor],
    weights: Mapping[str, Array],
    *,
    embed_weights: bool,
) -> tuple[ModelProto, dict[str, Array]]:
    """The model, and the large weights that it only refers to unless `embed_weights` is set."""
    naming = [Operator("Identity", [x.value], [name], {}) for name, x in outputs.items()]
    needed = set(outputs)
    nodes = _make_nodes([*g.operators, *naming], needed)
    graph = helper.make_graph(
        nodes,
        "ndserve",
        [_make_value_info(x.value, x) for x in inputs],
        [_make_value_info(name, x) for name, x in outputs.items()],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="ndserve",
    )
    referred: dict[str, Array] = {}
    for name, array in {**g.constants, **weights}.items():
        if name in needed and array.nbytes >= LARGE_BYTES and not embed_weights:
            location = f"weight{len(referred)}"
            referred[location] = array
            model.graph.initializer.append(_make_reference(name, array, location))
        # Even a weight that no output needs is embedded, since the network is rebuilt from these.
        elif name in needed or (name in weights and embed_weights):
            model.graph.initializer.append(from_array(array, name))
    return model, referred


def _make_nodes(operators: list[Operator], needed: set[str]) -> list[NodeProto]:
    """The operators that lead to `needed`, which grows by every value that they read."""
    nodes = []
    for operator in reversed(operators):
        if needed.isdisjoint(operator.outputs):
            continue
        needed.update(operator.inputs)
        attributes: dict[str, Any] = {
            key: _make_subgraph(value, needed) if isinstance(value, Body) else value
            for key, value in operator.attributes.items()
        }
        name = operator.outputs[0]
        nodes.append(
            helper.make_node(operator.op, operator.inputs, operator.outputs, name, **attributes)
        )
    return nodes[::-1]


def _make_subgraph(body: Body, needed: set[str]) -> GraphProto:
    needed.update(x.value for x in body.outputs)
    return helper.make_graph(
        _make_nodes(body.operators, needed),
        "step",
        [_make_value_info(x.value, x) for x in body.inputs],
        [_make_value_info(x.value, x) for x in body.outputs],
    )


def _make_value_info(name: str, x: Tensor) -> ValueInfoProto:
    def label(size: Size) -> str | None:
        if size == x.graph.batch:
            return "batch"
        return "{}_{}".format(*size.arguments) if size.op == "axis" else None

    shape = [label(size) if isinstance(size, Size) else size for size in x.shape]
    dtype = TensorProto.DOUBLE if x.value in x.graph.float64 else TensorProto.FLOAT
    return helper.make_tensor_value_info(name, dtype, shape)


def _make_reference(name: str, array: Array, location: str) -> TensorProto:
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, dims=array.shape, data_type=dtype)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor
