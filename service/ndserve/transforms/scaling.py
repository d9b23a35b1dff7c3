"""Puts the scaling of inputs and outputs into an ONNX graph."""

import numpy as np
from onnx import GraphProto, TensorProto, helper

from ndserve.core.card import Signature, TensorSpec
from ndserve.core.errors import ModelError
from ndserve.core.scaling import Scaling, Scalings
from ndserve.transforms.builder import Tape
from ndserve.transforms.graphs import rename_value


def add_scalings(graph: GraphProto, signature: Signature, scalings: Scalings) -> None:
    """The graph keeps its input and output names, and its own tensors become `<name>/scaled`."""
    sides = (signature.inputs, scalings.inputs, False), (signature.outputs, scalings.outputs, True)
    for specs, by_name, revert in sides:
        for spec in specs:
            if spec.name in by_name:
                _add_scaling(graph, spec, by_name[spec.name], revert)


def _add_scaling(graph: GraphProto, spec: TensorSpec, scaling: Scaling, revert: bool) -> None:
    """Lead from the caller's tensor to the graph's own or, with `revert`, the other way."""
    if np.dtype(spec.dtype).kind != "f":
        raise ModelError(f"{spec.name!r} is {spec.dtype}, and only floats can be scaled")
    steps, inner = scaling.list_steps(spec, revert=revert), f"{spec.name}/scaled"
    start, end = (inner, spec.name) if revert else (spec.name, inner)
    values = [start, *(f"{inner}:{n}" for n in range(len(steps) - 1)), end]
    tape = Tape(f"{inner}/")
    for (op, constant), x, y in zip(steps, values, values[1:], strict=False):
        dtype = helper.np_dtype_to_tensor_dtype(constant.dtype)
        if op == "Cast":
            tape.add(op, [x], [y], to=dtype)
        else:
            tape.add(op, [x, tape.constant(constant, dtype)], [y])
    rename_value(graph, spec.name, inner)
    tape.insert_into(graph, None if revert else 0)
    for value in (*(graph.output if revert else graph.input), *graph.value_info):
        if value.name == spec.name and scaling.dtype == "float64":
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
