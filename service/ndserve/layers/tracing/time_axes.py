"""Finds the axis that time lies along, in a network's outputs and activations."""

from collections.abc import Mapping

from ndserve.core.card import Signature
from ndserve.layers.tracing.layer import Layer
from ndserve.layers.tracing.sizes import Dims, Size
from ndserve.layers.tracing.tensor import Tensor
from ndserve.layers.tracing.topology import Topology, Trace


def find_sequence_axes(topology: Topology, signature: Signature, traced: Trace) -> dict[str, int]:
    axes = {spec.name: spec.time_axis for spec in signature.required_inputs if len(spec.shape) == 3}
    values = dict(traced.feeds)
    for node in topology.nodes:
        x, y = values[node.inputs[0]], traced.activations[node.name]
        axis = _time_axis(node.layer, x, axes.get(node.inputs[0]), y) if y.rank == 3 else None
        axes[node.name], values[node.name] = axis, y
    axes |= {name: axes[node] for name, node in topology.outputs.items()}
    return {name: axis for name, axis in axes.items() if axis}


def find_step_axes(
    signature: Signature, traced: Trace, answers: Mapping[str, Tensor]
) -> dict[str, int]:
    """The axes that have size 1 when one step is sent."""
    lengths = [
        traced.feeds[spec.name].shape[spec.time_axis]
        for spec in signature.inputs
        if spec.time_axis is not None
    ]
    # A network that takes plain rows makes each of them a sequence of one step.
    steps: Dims = tuple(size for size in lengths if isinstance(size, Size)) or (1,)
    return {
        name: axis
        for name, x in answers.items()
        for axis in (1, 2)
        if x.rank == 3 and x.shape[axis] in steps
    }


def _time_axis(layer: Layer, x: Tensor, before: int | None, y: Tensor) -> int | None:
    """The one free axis, or else where the layer's layout puts it, or where it was before."""
    free = [axis for axis in (1, 2) if isinstance(y.shape[axis], Size)]
    if len(free) == 1:
        return free[0]
    layouts = [part.channels_last for part in layer.parts() if hasattr(part, "channels_last")]
    # An elementwise layer need not be told the layout.
    return before if x.shape == y.shape or not layouts else 1 if layouts[-1] else 2
