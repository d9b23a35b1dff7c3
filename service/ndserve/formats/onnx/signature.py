"""Reads a foreign graph's inputs and outputs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from onnx import ModelProto, TypeProto, ValueInfoProto, helper

from ndserve.core.card import FREE, Shape, Signature, TensorSpec, fits
from ndserve.core.errors import ModelError, quoted
from ndserve.core.probabilities import find_activation
from ndserve.transforms.dataflow import (
    find_sized_by_values,
    find_vocabularies,
    has_loops,
    is_steady,
)

# Before this IR version, every weight had to be listed as an input too.
_INPUTS_HAVE_DEFAULTS = 4


def read_signature(
    model: ModelProto, input_shapes: Mapping[str, Shape]
) -> tuple[Signature, list[str]]:
    """The signature, with the required inputs first, and notes on what it leaves out."""
    graph = model.graph
    defaults = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    sent = [value for value in graph.input if value.name not in defaults]
    required = [value for value in sent if not value.type.HasField("optional_type")] or sent
    others = graph.input if model.ir_version >= _INPUTS_HAVE_DEFAULTS else sent
    optional = [value for value in others if value not in required]
    outputs = [value for value in graph.output if _read_dtype(value.type)]
    if not required or not outputs:
        raise ModelError("the ONNX graph needs an input, and an output that is a tensor of numbers")
    left_out = (value.name for value in graph.output if not _read_dtype(value.type))
    ignored = [f"the output {quoted(name)}, which is not a tensor of numbers" for name in left_out]

    inputs = [_read_input(value, input_shapes.get(value.name)) for value in required]
    for value in optional:
        stored = defaults.get(value.name) if _read_shape(_unwrap(value)) is None else None
        try:
            spec = _read_input(value, input_shapes.get(value.name, stored))
        except ModelError as error:
            ignored.append(f"an optional input, since {error}")
        else:
            inputs.append(replace(spec, optional=True))
    readers = Counter(name for node in graph.node for name in node.input)
    # A float that is used in other ways too is a measurement, and keeps its gradient.
    measured = {x.name for x in inputs if "float" in x.dtype and readers[x.name] > 1}
    sizes = {name: size for name, size in find_vocabularies(graph).items() if name not in measured}
    makers = {name: (node.op_type, node.input) for node in graph.node for name in node.output}
    signature = Signature(
        tuple(replace(x, vocabulary=sizes.get(x.name), counts_back=True) for x in inputs),
        tuple(
            TensorSpec(
                y.name,
                _read_dtype(y.type),
                _read_shape(y.type) or (),
                made_by=find_activation(y.name, makers),
            )
            for y in outputs
        ),
        loops=has_loops(model),
        steady=is_steady(model),
        sized_by_values=find_sized_by_values(model, [value.name for value in sent]),
    )
    return signature, ignored


def _unwrap(value: ValueInfoProto) -> TypeProto:
    kind = value.type
    return kind.optional_type.elem_type if kind.HasField("optional_type") else kind


def _read_dtype(kind: TypeProto) -> str:
    """The NumPy name of a tensor's type, or nothing for strings, sequences, maps and the like."""
    code = kind.tensor_type.elem_type
    if code not in helper.get_all_tensor_dtypes():
        return ""
    dtype = helper.tensor_dtype_to_np_dtype(code)
    return dtype.name if dtype.kind in "biuf" and dtype.isbuiltin == 1 else ""


def _read_shape(kind: TypeProto) -> Shape | None:
    tensor = kind.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(dim.dim_value if dim.dim_value > 0 else FREE for dim in tensor.shape.dim)


def _read_input(value: ValueInfoProto, declared: Shape | None) -> TensorSpec:
    name, dtype, shape = value.name, _read_dtype(_unwrap(value)), _read_shape(_unwrap(value))
    if not dtype:
        raise ModelError(f"the input {quoted(name)} is not a tensor of real numbers")
    if shape is None and declared is None:
        raise ModelError(
            f"the input {quoted(name)} has no shape; give it under [inputs] in model.toml"
        )
    spec = TensorSpec(name, dtype, shape or ())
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
