"""A network's layers and wiring, without its weights, and the pass that emits it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import helper

from ndserve.core.card import FREE, MASK_SUFFIX, Shape, TensorSpec
from ndserve.core.release import Release
from ndserve.core.scaling import Scaling
from ndserve.core.source import Variant
from ndserve.layers.tracing.builder import Builder, LayerError
from ndserve.layers.tracing.layer import Layer
from ndserve.layers.tracing.sizes import Dims, Size
from ndserve.layers.tracing.tensor import Tensor


@dataclass(frozen=True)
class Node:
    name: str
    layer: Layer
    # Each is the nearest earlier node of that name, or else a network input.
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Topology:
    # Shapes include the batch axis. An empty one is yet to be inferred.
    inputs: dict[str, Shape]
    nodes: tuple[Node, ...]
    # The node behind each output's name.
    outputs: dict[str, str]
    dl4j: Release | None = None
    # Input shapes of other ranks that run too.
    alternatives: tuple[dict[str, Shape], ...] = ()
    # Version 0.1.0 left the losses out of its exports, and with them the decoders.
    knows_losses: bool = True

    def readers(self, input_name: str) -> list[Node]:
        """The nodes that take a network input directly."""
        found = []
        for node in self.nodes:
            if input_name in node.inputs:
                found.append(node)
            if node.name == input_name:
                break
        return found

    def downstream(self, input_name: str) -> Iterator[Node]:
        reached = {input_name}
        for node in self.nodes:
            if not reached.isdisjoint(node.inputs):
                reached.add(node.name)
                yield node


def stack_topology(input_shape: Shape, layers: Sequence[tuple[str, Layer]]) -> Topology:
    """Named layers in a row, from `input` to `output`."""
    sources = ["input", *(name for name, _ in layers)]
    nodes = (Node(name, layer, (sources[i],)) for i, (name, layer) in enumerate(layers))
    return Topology({"input": input_shape}, tuple(nodes), {"output": sources[-1]})


@dataclass(frozen=True)
class Trace:
    builder: Builder
    # What the graph is fed, masks included, before any scaling.
    feeds: dict[str, Tensor] = field(default_factory=dict)
    activations: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)


def trace(
    topology: Topology,
    variant: Variant = Variant(),  # noqa: B008 (it is immutable)
    specs: Mapping[str, TensorSpec] | None = None,
    scalings: Mapping[str, Scaling] | None = None,
    *,
    scale_padding: bool = False,
) -> Trace:
    """Emit every layer. Masks and scalings need the inputs' `specs`; a bare pass does not."""
    batch = Size.axis(next(iter(topology.inputs)), 0)
    result = Trace(Builder(variant, batch, topology.dl4j))
    g, masks = result.builder, dict(variant.masks)
    for name, shape in topology.inputs.items():
        g.enter(name, f"input {name!r}")
        dims = [Size.axis(name, axis) if size == FREE else size for axis, size in enumerate(shape)]
        x = result.feeds[name] = Tensor(g, name, (batch, *dims[1:]))
        if specs and name in masks:
            g.has_free_masks |= x.rank == 4 and not masks[name]
            mask = Tensor(g, name + MASK_SUFFIX, _mask_shape(x, specs[name], masks[name]))
            result.feeds[mask.value], x = mask, x.with_mask(mask)
        if specs and scalings and name in scalings:
            x = apply_scaling(x, scalings[name], specs[name])
            if x.mask is not None and x.rank == 3 and not scale_padding:
                # DL4J's transform(DataSet) puts the padding back to zero, which a layer can see.
                x = x * x.mask.unsqueeze(2 if specs[name].time_axis == 1 else 1)
        g.inputs[name] = x

    for index, node in enumerate(topology.nodes):
        g.enter(node.name, f"layer {node.name!r} ({node.layer.title})")
        available = result.activations
        inputs = [available[name] if name in available else g.inputs[name] for name in node.inputs]
        try:
            result.activations[node.name] = node.layer.run(g, *inputs)
        except LayerError as error:
            error.layers_passed = index
            raise
        if variant.backward and node.name in variant.activations:
            # A value of its own: a layer may pass its input on, and transposes merge across layers.
            result.activations[node.name] = result.activations[node.name].apply("Identity")
    result.outputs.update({name: result.activations[at] for name, at in topology.outputs.items()})
    return result


def apply_scaling(x: Tensor, scaling: Scaling, spec: TensorSpec, *, revert: bool = False) -> Tensor:
    if len(scaling.shift) > 1 and spec.shape[1:2] == (FREE,):
        x.graph.size_of(x, 1, len(scaling.shift))
    g, unscaled = x.graph, x
    for op, constant in scaling.list_steps(replace(spec, dtype="float32"), revert=revert):
        if op == "Cast":
            x = x.apply(op, to=helper.np_dtype_to_tensor_dtype(constant.dtype))
        else:
            x = x.apply(op, g.constant(constant))
    if scaling.dtype == "float64":
        g.float64.add((x if revert else unscaled).value)
    return x


def _mask_shape(x: Tensor, spec: TensorSpec, ones: tuple[bool, ...]) -> Dims:
    if spec.time_axis is not None:
        return (x.shape[0], x.shape[spec.time_axis])
    if not ones:
        free = [Size.axis(spec.name + MASK_SUFFIX, axis) for axis in range(1, x.rank)]
        return (x.shape[0], *free[:2], 1) if spec.channels_last else (x.shape[0], 1, *free[1:])
    full = x.shape if x.rank == len(ones) else next(f for f in spec.forms if len(f) == len(ones))
    return (x.shape[0], *(1 if one else size for one, size in zip(ones[1:], full[1:], strict=True)))
