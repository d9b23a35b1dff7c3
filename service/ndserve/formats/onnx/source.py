"""An ONNX file as a graph source."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ndserve.core.card import Shape
from ndserve.core.errors import InputError, ModelError, quoted
from ndserve.core.scaling import Scalings
from ndserve.core.source import Array, Graph, Variant
from ndserve.formats.onnx.external import put_inside
from ndserve.formats.onnx.signature import read_signature
from ndserve.transforms.builder import FLOATS
from ndserve.transforms.dataflow import find_computed
from ndserve.transforms.graphs import walk_nodes
from ndserve.transforms.guards import guard_against_empty
from ndserve.transforms.rows import has_independent_rows
from ndserve.transforms.scaling import add_scalings

_MALFORMED = (LookupError, ValueError, TypeError)


def read_onnx(path: Path) -> ModelProto:
    """The model, with any external weights left on disk."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ModelError(f"{path.name} is a damaged or truncated ONNX file") from None
    if not (model.graph.output and model.opset_import):
        raise ModelError(f"{path.name} is a damaged or truncated ONNX file: it has no whole graph")
    graph = model.graph
    # Protobuf hands over text that is not UTF-8 as bytes.
    nodes = walk_nodes(graph.node)
    names: list[object] = [name for node in nodes for name in (node.op_type, *node.output)]
    if bytes in map(type, names + [value.name for value in [*graph.input, *graph.output]]):
        raise ModelError(f"{path.name} is damaged: a name in it is not UTF-8")
    return model


class OnnxSource:
    def __init__(
        self, model: ModelProto, weights: Mapping[str, Array], input_shapes: Mapping[str, Shape]
    ) -> None:
        self._model = model
        self._weights = weights
        self.signature, self.ignored = read_signature(model, input_shapes)
        graph = model.graph
        self.activations: Collection[str] = dict.fromkeys(
            name for node in graph.node for name in node.output if name
        )
        sent = {value.name for value in graph.input} - {x.name for x in graph.initializer}
        self.private: Collection[str] = set(self.activations) - find_computed(graph, sent)
        _refuse_nan(model, self._weights)

    def scale(self, scalings: Scalings) -> None:
        """Put the scalings into the graph, which keeps its input and output names."""
        add_scalings(self._model.graph, self.signature, scalings)
        self.signature = scalings.apply_to(self.signature)

    def plain_model(self) -> ModelProto:
        """The graph with all its weights inside."""
        model = deepcopy(self._model)
        put_inside(model, self._weights)
        return model

    def graph(self, variant: Variant) -> Graph:
        if variant.stateful:
            raise InputError("an ONNX file takes no state; send its state tensors as inputs")
        model = self._model
        if variant.empty and variant.backward:
            raise InputError("an input has a size of zero, and so there is no gradient")
        if variant.activations or variant.empty:
            model = deepcopy(self._model)
            model.graph.output.extend(ValueInfoProto(name=name) for name in variant.activations)
        if variant.empty:
            guard_against_empty(model.graph, (spec.name for spec in self.signature.inputs))
        names = [*(spec.name for spec in self.signature.outputs), *variant.activations]
        return Graph(
            model.SerializeToString(),
            {name: name for name in names},
            independent_rows=not variant.activations and self._independent_rows,
            weights=self._weights,
        )

    @cached_property
    def _independent_rows(self) -> bool:
        try:
            return has_independent_rows(self._model)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, *_MALFORMED):
            # onnxruntime will say what is wrong with the graph, if it objects at all.
            return False


def _refuse_nan(model: ModelProto, external: Mapping[str, Array]) -> None:
    for tensor in model.graph.initializer:
        # A lone NaN is a fill value, and not a weight that diverged.
        if tensor.data_type in FLOATS and np.prod(tensor.dims) > 1:
            try:
                values = _read_values(tensor, external)
            except ValueError as error:
                raise ModelError(f"the weight {quoted(tensor.name)} is damaged: {error}") from None
            if np.isnan(values).any():
                raise ModelError(f"the weight {quoted(tensor.name)} holds NaN")


def _read_values(tensor: TensorProto, external: Mapping[str, Array]) -> Array:
    if tensor.data_location != TensorProto.EXTERNAL:
        return numpy_helper.to_array(tensor)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return external[tensor.external_data[0].value].view(dtype).reshape(tensor.dims)
