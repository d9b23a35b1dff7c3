"""An ONNX file as a graph source."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ndserve.card import FREE, Shape, Signature, TensorSpec, fits
from ndserve.errors import InputError, ModelError, quoted
from ndserve.onnx_files.costs import has_loops, is_steady
from ndserve.onnx_files.external import put_inside, read_external_data
from ndserve.onnx_files.rows import rows_are_independent
from ndserve.scaling import Scalings
from ndserve.source import Array, Graph, Variant

_MALFORMED = (LookupError, ValueError, TypeError)
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)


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
    names: list[object] = [name for node in graph.node for name in node.output]
    if bytes in map(type, names + [value.name for value in [*graph.input, *graph.output]]):
        raise ModelError(f"{path.name} is damaged: a name in it is not UTF-8")
    return model


class OnnxSource:
    def __init__(self, model: ModelProto, folder: Path, input_shapes: Mapping[str, Shape]) -> None:
        self._model = model
        self._weights = read_external_data(model, folder)
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [value for value in model.graph.input if value.name not in weights]
        outputs = [value for value in model.graph.output if _dtype(value)]
        self.ignored = [
            f"the output {quoted(value.name)}, which is not a tensor of numbers"
            for value in model.graph.output
            if not _dtype(value)
        ]
        if not inputs or not outputs:
            raise ModelError(
                "the ONNX graph needs an input, and an output that is a tensor of numbers"
            )
        self.signature = Signature(
            tuple(_input_spec(value, input_shapes.get(value.name)) for value in inputs),
            tuple(TensorSpec(v.name, _dtype(v), _shape(v) or ()) for v in outputs),
            loops=has_loops(model),
            steady=is_steady(model),
        )
        self.activations: Collection[str] = dict.fromkeys(
            name for node in model.graph.node for name in node.output if name
        )
        _refuse_nan(model, self._weights)

    def scale(self, scalings: Scalings) -> None:
        """Put the scalings into the graph, which keeps its input and output names."""
        graph = self._model.graph
        before: list[NodeProto] = []
        after: list[NodeProto] = []
        sides = (
            (self.signature.inputs, scalings.inputs),
            (self.signature.outputs, scalings.outputs),
        )
        for revert, (specs, by_name) in enumerate(sides):
            for spec in (spec for spec in specs if spec.name in by_name):
                if np.dtype(spec.dtype).kind != "f":
                    raise ModelError(
                        f"{spec.name!r} is {spec.dtype}, and only floats can be scaled"
                    )
                steps = by_name[spec.name].steps(spec, revert=bool(revert))
                inner = f"{spec.name}/scaled"
                _rename(graph, spec.name, inner)
                ends = (inner, spec.name) if revert else (spec.name, inner)
                values = [ends[0], *(f"{inner}:{n}" for n in range(len(steps) - 1)), ends[1]]
                for index, (op, constant) in enumerate(steps):
                    name = f"{inner}/{op}"
                    tensor = numpy_helper.from_array(np.asarray(constant))
                    (after if revert else before).extend([
                        helper.make_node("Constant", [], [name], value=tensor),
                        helper.make_node(op, [values[index], name], [values[index + 1]]),
                    ])  # fmt: skip
        for node in reversed(before):
            graph.node.insert(0, node)
        graph.node.extend(after)

    def plain_model(self) -> ModelProto:
        """The graph with all its weights inside."""
        model = self._copy()
        put_inside(model, self._weights)
        return model

    def graph(self, variant: Variant) -> Graph:
        if variant.stateful:
            raise InputError("an ONNX file takes no state; send its state tensors as inputs")
        model = self._model
        if variant.activations:
            model = self._copy()
            model.graph.output.extend(ValueInfoProto(name=name) for name in variant.activations)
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
            return rows_are_independent(self._model)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, *_MALFORMED):
            # onnxruntime will say what is wrong with the graph, if it objects at all.
            return False

    def _copy(self) -> ModelProto:
        model = ModelProto()
        model.CopyFrom(self._model)
        return model


def _dtype(value: ValueInfoProto) -> str:
    """The NumPy name of a tensor's type, or nothing for strings, sequences, maps and the like."""
    code = value.type.tensor_type.elem_type
    if code not in helper.get_all_tensor_dtypes():
        return ""
    dtype = helper.tensor_dtype_to_np_dtype(code)
    return dtype.name if dtype.kind in "biuf" and dtype.isbuiltin == 1 else ""


def _shape(value: ValueInfoProto) -> Shape | None:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(dim.dim_value if dim.dim_value > 0 else FREE for dim in tensor.shape.dim)


def _input_spec(value: ValueInfoProto, declared: Shape | None) -> TensorSpec:
    name, shape = value.name, _shape(value)
    if not _dtype(value):
        raise ModelError(f"the input {quoted(name)} is not a tensor of real numbers")
    if shape is None and declared is None:
        raise ModelError(
            f"the input {quoted(name)} has no shape; give it under [inputs] in model.toml"
        )
    spec = TensorSpec(name, _dtype(value), shape or ())
    if declared is None:
        return spec
    if shape is not None and len(shape) == len(declared):
        declared = tuple(
            max(pair) if FREE in pair else pair[0] for pair in zip(declared, shape, strict=True)
        )
    if shape is not None and not fits(declared, shape):
        raise ModelError(
            f"model.toml gives {name!r} the shape {list(declared)}, but it has {list(shape)}"
        )
    return replace(spec, shape=declared)


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    """Rename a value wherever a node reads or writes it, in nested graphs too."""
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        node.output[:] = [new if name == old else name for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, old, new)


def _refuse_nan(model: ModelProto, external: Mapping[str, Array]) -> None:
    for tensor in model.graph.initializer:
        # A lone NaN is a fill value, and not a weight that diverged.
        if tensor.data_type in _FLOATS and np.prod(tensor.dims) > 1:
            try:
                values = _values(tensor, external)
            except ValueError as error:
                raise ModelError(f"the weight {quoted(tensor.name)} is damaged: {error}") from None
            if np.isnan(values).any():
                raise ModelError(f"the weight {quoted(tensor.name)} holds NaN")


def _values(tensor: TensorProto, external: Mapping[str, Array]) -> Array:
    if tensor.data_location != TensorProto.EXTERNAL:
        return numpy_helper.to_array(tensor)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return external[tensor.external_data[0].value].view(dtype).reshape(tensor.dims)
