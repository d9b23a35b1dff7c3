"""Brings a forward graph into the one form that the rules are written for."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, inliner, version_converter

from ndserve.core.errors import InputError, quoted
from ndserve.transforms.builder import Scope, Tape, read_scope
from ndserve.transforms.gradients import cells
from ndserve.transforms.graphs import (
    OPSET,
    get_operator,
    get_subgraphs,
    has_operator,
    is_small,
    pool_first,
    read_attributes,
    remove_weight_inputs,
    set_nodes,
    strip_weights,
    walk_graphs,
    walk_nodes,
)

# This file version came with `OPSET`.
_IR_VERSION = 10
_LARGEST_READ = 1024
_ONNX_ERRORS = (
    RuntimeError,
    ValueError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    version_converter.ConvertError,
)


class Forward:
    """A graph cut down to what `wanted` needs, with its large weights set aside as inputs."""

    def __init__(self, serialized: bytes, wanted: Collection[str], *, trust_names: bool) -> None:
        model = onnx.load_from_string(serialized)
        graph = model.graph
        remove_weight_inputs(graph)
        self.inputs = [value.name for value in graph.input]
        self.weights = [x for x in graph.initializer if not is_small(x, _LARGEST_READ)]
        light = strip_weights(graph, _LARGEST_READ)
        light.value_info.extend(graph.value_info)
        light.sparse_initializer.extend(graph.sparse_initializer)
        types = {value.name: value.type.tensor_type.elem_type for value in graph.output}
        del light.output[:]
        for name in wanted:
            value = light.output.add(name=name)
            if dtype := types.get(name):
                value.type.tensor_type.elem_type = dtype
        _forget_claims(light, self.inputs, trust_names)
        opsets = {"" if x.domain == "ai.onnx" else x.domain: x.version for x in model.opset_import}
        self.version = opsets.setdefault("", OPSET)
        self.model = helper.make_model(
            light,
            opset_imports=[helper.make_opsetid(*item) for item in opsets.items()],
            functions=model.functions,
            ir_version=max(model.ir_version, _IR_VERSION),
        )
        with _translate_errors(f"convert it from opset {self.version} to {OPSET}"):
            self.model = _convert(self.model, self.version)
        self._numbers = count()

    def infer_shapes(self) -> None:
        _copy_into_bodies(self.model.graph, {}, self._numbers)
        with _translate_errors("infer its shapes"):
            self.model = onnx.shape_inference.infer_shapes(self.model, data_prop=True)


def _forget_claims(graph: onnx.GraphProto, fed: Collection[str], trust_names: bool) -> None:
    """Nothing holds a run to the sizes that a file declares inside, nor to its names for them."""
    misjudged = False
    for inner in walk_graphs(graph):
        set_nodes(inner, inner.node)
        misjudged |= not trust_names and any(map(_may_be_misjudged, inner.node))
        for value in [*inner.value_info, *inner.output, *(() if inner is graph else inner.input)]:
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
    for value in graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            free = dim.dim_value <= 0 or (misjudged and value.name in fed)
            if free and not (trust_names and dim.dim_param):
                dim.dim_param = f"{value.name}:{axis}"


def _may_be_misjudged(node: NodeProto) -> bool:
    """Whether onnx may infer a size that is one off what onnxruntime gives."""
    attributes = read_attributes(node)
    if node.op_type == "ConvTranspose":
        return "auto_pad" in attributes and any(attributes.get("output_padding", ()))
    return node.op_type in ("Resize", "Upsample") or bool(attributes.get("ceil_mode"))


def _copy_into_bodies(
    graph: onnx.GraphProto, outer: Mapping[str, TensorProto], numbers: Iterator[int]
) -> None:
    """Shape inference does not see the axes and sizes that a body takes from around it."""
    visible = {x.name: x for x in graph.initializer}
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in outer and name not in visible and outer[name].data_type == TensorProto.INT64:
                graph.initializer.append(outer[name])
                graph.initializer[-1].name = node.input[index] = f"{name}/inner:{next(numbers)}"
        if node.op_type == "Constant":
            visible[node.output[0]] = node.attribute[0].t
        for body in get_subgraphs(node):
            _copy_into_bodies(body, {**outer, **visible}, numbers)


def _convert(model: ModelProto, version: int) -> ModelProto:
    if model.functions:
        model = inliner.inline_local_functions(model, convert_version=True)
    # Later opsets add types, and attributes that a rule refuses, so they need no conversion.
    if version >= OPSET:
        return model
    if has_operator(model.graph.node, {"GroupNormalization"}):
        # The converter leaves its weights as they are, although they changed their meaning.
        raise version_converter.ConvertError(f"GroupNormalization is of before opset {OPSET}")
    return version_converter.convert_version(model, OPSET)


@contextmanager
def _translate_errors(task: str) -> Iterator[None]:
    try:
        yield
    except _ONNX_ERRORS as error:
        reason = quoted(str(error).rpartition("failed: ")[2], 300)
        raise InputError(
            f"this graph has no gradients, since onnx cannot {task}: {reason}"
        ) from None


def rewrite(forward: Forward, tape: Tape, *, batch_statistics: bool) -> None:
    pool_first(forward.model.graph, ["Relu", "LeakyRelu"])
    rewriters = dict.fromkeys(cells.DEFAULT_FUNCTIONS, cells.expand_to_scan)
    if forward.version == 10:
        rewriters["Resize"] = _resize_as_in_opset_10
    if batch_statistics:
        rewriters["BatchNormalization"] = _use_batch_statistics
    if not any(get_operator(node) in rewriters for node in walk_nodes(forward.model.graph.node)):
        return
    forward.infer_shapes()
    pending = [(forward.model.graph, read_scope(forward.model.graph, tape, {}))]
    while pending:
        graph, scope = pending.pop()
        with tape.record() as nodes:
            for node in graph.node:
                tape.owner = node.name or node.output[0]
                rewriters.get(get_operator(node), _keep)(node, scope, tape)
        set_nodes(graph, nodes)
        bodies = (body for node in graph.node for body in get_subgraphs(node))
        pending += [(body, read_scope(body, tape, scope)) for body in bodies]


def _keep(node: NodeProto, scope: Scope, tape: Tape) -> None:
    tape.nodes.append(node)


def _resize_as_in_opset_10(node: NodeProto, scope: Scope, tape: Tape) -> None:
    """There onnxruntime rounds up where it shrinks an axis, which onnx's converter overlooks."""
    if read_attributes(node).get("mode", "nearest") != "nearest":
        tape.nodes.append(node)
        return
    x, scales = scope[node.input[0]], scope[node.input[2]]
    for bound, rounding in ("Max", "floor"), ("Min", "ceil"):
        how: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric"}
        x = x.apply("Resize", None, scales.apply(bound, 1), nearest_mode=rounding, **how)
    tape.alias(x, node.output[0])


def _use_batch_statistics(node: NodeProto, scope: Scope, tape: Tape) -> None:
    """As in DL4J's training pass: the variance is the biased one, and masks play no part."""
    x, axes = scope[node.input[0]].reshape(0, 0, -1), [0, 2]
    mean = x.reduce("ReduceMean", axes, keep=True)
    centred = x - mean
    variance = (centred * centred).reduce("ReduceMean", axes)
    dtype = scope[node.input[3]].dtype
    node.input[3:] = [mean.reshape(-1).cast(dtype).name, variance.cast(dtype).name]
    tape.nodes.append(node)
