"""Reads a network's inputs, outputs and layers off its trace, and the axes that hold time."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ndserve.core.card import FREE, MASK_SUFFIX, LayerSpec, Shape, Signature, TensorSpec, fits
from ndserve.core.source import LOOPING_OPERATORS, Variant
from ndserve.core.walks import find_activation, find_reachable
from ndserve.layers.tracing.builder import LayerError
from ndserve.layers.tracing.layer import Layer
from ndserve.layers.tracing.shapes import example_sizes, input_forms
from ndserve.layers.tracing.sizes import Dims, Size, evaluate, evaluate_shape, pattern
from ndserve.layers.tracing.tensor import Tensor
from ndserve.layers.tracing.topology import Node, Topology, Trace, trace

# For each axis of a mask, the input's axis that it follows, or None where it has size 1.
_MaskAxes = tuple[int | None, ...]


def read_signature(topology: Topology) -> Signature:
    traced = trace(topology)
    sizes = example_sizes(traced)
    inputs = {name: _input(topology, _spec(name, x, sizes)) for name, x in traced.feeds.items()}
    counts = Counter[str]()
    for parameter in traced.builder.parameters.values():
        counts[parameter.layer] += math.prod(parameter.shape)
    makers = {y: (item.op, item.inputs) for item in traced.builder.operators for y in item.outputs}
    return Signature(
        (*inputs.values(), *_masks(topology, inputs, sizes)),
        tuple(
            replace(_spec(name, x, sizes), made_by=find_activation(x.value, makers))
            for name, x in traced.outputs.items()
        ),
        tuple(
            LayerSpec(
                node.name,
                node.layer.title,
                node.inputs,
                pattern(traced.activations[node.name].shape),
                counts[node.name],
            )
            for node in topology.nodes
        ),
        tuple(
            read_signature(replace(topology, inputs=shapes, alternatives=()))
            for shapes in topology.alternatives
        ),
        loops=any(item.op in LOOPING_OPERATORS for item in traced.builder.operators),
    )


def _spec(name: str, x: Tensor, sizes: dict[Size, Any]) -> TensorSpec:
    return TensorSpec(name, "float32", pattern(x.shape), evaluate_shape(x.shape, sizes))


def _input(topology: Topology, spec: TensorSpec) -> TensorSpec:
    forms = input_forms(topology, spec.name)
    others = [form for form in forms if len(form) != len(spec.shape)]
    if not any(fits(spec.shape, form) for form in forms):
        others = []
    vocabularies = [_vocabulary(node) for node in topology.readers(spec.name)]
    layers = (part for node in topology.downstream(spec.name) for part in node.layer.parts())
    channels_last = next((x.channels_last for x in layers if hasattr(x, "channels_last")), False)

    time_axis = None
    if any(vocabularies) and len(spec.shape) == 2 and any(len(form) == 3 for form in forms):
        time_axis = 1
    elif len(spec.shape) == 3:
        free = [axis for axis in (1, 2) if spec.shape[axis] == FREE]
        time_axis = free[0] if len(free) == 1 else 1 if channels_last else 2
    return replace(
        spec,
        also_accepts=tuple(_with_fixed_sizes(form, spec.shape) for form in others),
        vocabulary=min(vocabularies, default=0) or None,
        time_axis=time_axis,
        channels_last=channels_last,
        maskable=len(spec.shape) <= 4 and spec.name + MASK_SUFFIX not in topology.inputs,
    )


def _vocabulary(node: Node) -> int:
    return max(getattr(part, "vocabulary", 0) for part in node.layer.parts())


def _with_fixed_sizes(form: Shape, shape: Shape) -> Shape:
    """A form with its free size filled in from the input's shape, as far as that is fixed."""
    if FREE in shape[1:] and len(form) > len(shape):
        return form
    fixed = math.prod(size for size in shape[1:] if size != FREE)
    return (FREE, *(fixed if size == FREE else size for size in form[1:]))


def _mask_axes(spec: TensorSpec) -> _MaskAxes:
    if spec.time_axis is not None:
        return (0, spec.time_axis)
    return (0, 1, 2, None) if spec.channels_last else (0, None, 2, 3)


def _masks(
    topology: Topology, inputs: Mapping[str, TensorSpec], sizes: dict[Size, Any]
) -> Iterator[TensorSpec]:
    """The masks of sequences and images that the network can take, and that change an output."""
    candidates = {
        name: _mask_axes(spec)
        for name, spec in inputs.items()
        if spec.maskable and (spec.time_axis is not None or len(spec.shape) == 4)
    }
    # A Stack takes all its masks or none.
    together = (
        _effective_masks(topology, inputs, candidates, sizes) if len(candidates) > 1 else set()
    )
    effective = {
        name: axes
        for name, axes in candidates.items()
        if name in together or _effective_masks(topology, inputs, {name: axes}, sizes)
    }
    if together and effective != candidates:
        # Those that matter may not run without the others.
        needs_all = not _effective_masks(topology, inputs, effective, sizes)
        effective = candidates if needs_all else effective
    for name, axes in effective.items():
        shape, example = (
            tuple(1 if axis is None else full[axis] for axis in axes)
            for full in (inputs[name].shape, inputs[name].example_shape or ())
        )
        yield TensorSpec(name + MASK_SUFFIX, "float32", shape, example, optional=True)


def _effective_masks(
    topology: Topology,
    inputs: Mapping[str, TensorSpec],
    masks: Mapping[str, _MaskAxes],
    sizes: dict[Size, Any],
) -> set[str]:
    patterns = tuple((name, tuple(axis is None for axis in axes)) for name, axes in masks.items())
    try:
        masked = trace(topology, Variant(masks=patterns), inputs)
    except LayerError:
        return set()
    if not all(evaluate(condition, sizes) for condition in masked.builder.rules):
        return set()
    reads = {y: item.list_reads() for item in masked.builder.operators for y in item.outputs}
    needed = find_reachable((y.value for y in masked.outputs.values()), lambda x: reads.get(x, ()))
    return {name for name in masks if name + MASK_SUFFIX in needed}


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
