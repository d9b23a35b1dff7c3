"""Graph vertices, and the frozen wrappers."""

from __future__ import annotations

from dataclasses import replace

from ..recipe import built, new
from .draft import FLAT, IMAGE, RANKS, SEQUENCE, Draft, Tensor, feature, require
from .layouts import resized
from .recurrent import recurrent


def _sibling(d: Draft, x: Tensor, width: int) -> Tensor:
    """A tensor like `x`, computed from it or from an input of its own."""
    if d.chance(0.35) and x.batch == d.batch and not x.folded_steps:
        x = d.new_input(replace(x, channels=d.width(x)))
    return resized(d, x, width)


def _sequence_input(d: Draft, x: Tensor) -> str:
    """The name of a network input as long as `x`, whose mask a vertex can borrow."""
    names = [i.tensor.source for i in d.inputs if i.tensor.extent == x.extent]
    require(names and x.batch == d.batch and not x.channels_last)
    return d.pick(names)


@feature(*RANKS, filler=False)
def merge(d: Draft, x: Tensor) -> Tensor:
    require(d.typed or not x.channels_last)  # The axis comes from input types.
    parts = [x, *(_sibling(d, x, d.width(x)) for _ in range(d.integer(1, 2)))]
    parts = [parts[i] for i in d.rng.permutation(len(parts))]
    return d.vertex(new("MergeVertex"), *parts, channels=sum(part.channels for part in parts))


@feature(FLAT, SEQUENCE, filler=False)
def implicit_merge(d: Draft, x: Tensor) -> Tensor:
    require(not x.channels_last)
    other = _sibling(d, x, d.width(x))
    result = resized(d, replace(x, channels=x.channels + other.channels), d.width(x))
    d.nodes[-1].sources.append(other.source)
    return result


@feature(*RANKS, FLAT, SEQUENCE, filler=False)
def element_wise(d: Draft, x: Tensor) -> Tensor:
    operation = d.pick(["Add", "Subtract", "Product", "Average", "Max"])
    count = 1 if operation == "Subtract" else d.integer(1, 2)
    others = [_sibling(d, x, x.channels) for _ in range(count)]
    return d.vertex(new("ElementWiseVertex", operation), *others, x)


@feature(FLAT, IMAGE, filler=False)
def element_wise_broadcast(d: Draft, x: Tensor) -> Tensor:
    require(not d.typed and not d.inputs[0].tensor.channels_last)
    return d.vertex(new("ElementWiseVertex", d.pick(["Add", "Product"])), x, resized(d, x, 1))


@feature(FLAT, SEQUENCE, IMAGE, filler=False)
def subset(d: Draft, x: Tensor) -> Tensor:
    require(x.channels > 2 and not x.channels_last)
    first = d.integer(0, x.channels - 2)
    last = d.integer(first + 1, x.channels - 1)
    return d.vertex(new("SubsetVertex", first, last), x, channels=last - first + 1)


@feature(FLAT, SEQUENCE, IMAGE, filler=False)
def stack_and_unstack(d: Draft, x: Tensor) -> Tensor:
    require(not x.folded_steps)
    parts = [x, *(_sibling(d, x, x.channels) for _ in range(d.integer(1, 2)))]
    stacked = d.vertex(new("StackVertex"), *parts, batch=x.batch * len(parts))
    shared = resized(d, stacked, d.width(x))
    if d.chance(0.2):
        return shared
    unstack = new("UnstackVertex", d.integer(0, len(parts) - 1), len(parts))
    return d.vertex(unstack, shared, batch=x.batch)


@feature(SEQUENCE, filler=False)
def stack_unequal_lengths(d: Draft, x: Tensor) -> Tensor:
    require(not d.typed and not x.channels_last and x.extent[0] > 2 and x.batch == d.batch)
    shorter = d.new_input(replace(x, extent=(d.integer(2, x.extent[0] - 1),)))
    parts = d.pick([(x, shorter), (shorter, x)])
    stacked = d.vertex(new("StackVertex"), *parts, batch=2 * x.batch, extent=x.extent)
    return d.vertex(new("UnstackVertex", d.integer(0, 1), 2), recurrent(d, stacked), batch=x.batch)


@feature(FLAT, SEQUENCE, IMAGE, filler=False)
def scale_and_shift(d: Draft, x: Tensor) -> Tensor:
    for name in d.rng.permutation(["ScaleVertex", "ShiftVertex"]):
        x = d.vertex(new(str(name), d.real(-2, 2)), x)
    return x


@feature(FLAT, SEQUENCE, IMAGE, filler=False)
def l2_normalize(d: Draft, x: Tensor) -> Tensor:
    arguments = d.pick([(), ([1], 1e-8), (list(range(1, x.rank + 2)), 2.0)])
    return d.vertex(new("L2NormalizeVertex", *arguments), x)


@feature(FLAT, IMAGE, filler=False)
def l2_distance(d: Draft, x: Tensor) -> Tensor:
    other = _sibling(d, x, x.channels)
    return d.vertex(new("L2Vertex"), x, other, channels=1, extent=(), channels_last=False)


@feature(SEQUENCE, IMAGE, filler=False)
def reshape_vertex(d: Draft, x: Tensor) -> Tensor:
    require(not x.folded_steps)
    channels, extent = d.pick([(x.size, ()), (x.extent[-1], (*x.extent[:-1], x.channels))])
    # The steps change places with the channels, and a mask cannot follow them.
    require(len(extent) != SEQUENCE or all(source.mask is None for source in d.inputs))
    shape = [d.pick([x.batch, -1]), channels, *extent]
    arguments = d.pick([(shape,), ("c", shape, None), ("f", shape, None)])
    vertex = new("ReshapeVertex", *arguments)
    return d.vertex(vertex, x, channels=channels, extent=extent, channels_last=False)


@feature(IMAGE, filler=False)
def pool_helper(d: Draft, x: Tensor) -> Tensor:
    require(not x.channels_last and not d.typed)  # Its output type ignores what it crops.
    return d.vertex(new("PoolHelperVertex"), x, extent=tuple(n - 1 for n in x.extent))


@feature(SEQUENCE, filler=False)
def last_time_step_vertex(d: Draft, x: Tensor) -> Tensor:
    return d.vertex(new("LastTimeStepVertex", _sequence_input(d, x)), x, extent=())


@feature(SEQUENCE, SEQUENCE, filler=False)
def reverse_time(d: Draft, x: Tensor) -> Tensor:
    name = _sequence_input(d, x)
    return d.vertex(new("ReverseTimeSeriesVertex", *d.pick([[], [name], [name]])), x)


@feature(FLAT, filler=False)
def duplicate_to_time_series(d: Draft, x: Tensor) -> Tensor:
    require(x.batch == d.batch and not x.folded_steps)
    other = d.new_input(Tensor("", x.batch, d.width(x), (d.integer(4, 7),)))
    repeated = d.vertex(new("DuplicateToTimeSeriesVertex", other.source), x, extent=other.extent)
    merged = d.vertex(new("MergeVertex"), repeated, other, channels=x.channels + other.channels)
    return recurrent(d, merged)


@feature(IMAGE, filler=False)
def preprocessor_vertex(d: Draft, x: Tensor) -> Tensor:
    flatten = new("CnnToFeedForwardPreProcessor", *x.extent, x.channels, *x.layout_arguments)
    vertex = new("PreprocessorVertex", flatten)
    return d.vertex(vertex, x, channels=x.size, extent=(), channels_last=False)


@feature(FLAT, filler=False)
def frozen_vertex(d: Draft, x: Tensor) -> Tensor:
    return d.vertex(new("FrozenVertex", new("ScaleVertex", d.real(0.5, 2))), x)


@feature(FLAT, SEQUENCE, IMAGE, filler=False)
def frozen(d: Draft, x: Tensor) -> Tensor:
    result = resized(d, x, d.width(x))
    node = d.nodes[-1]
    node.recipe = new(d.pick(["FrozenLayer", "FrozenLayerWithBackprop"]), node.recipe)
    return result


@feature(FLAT, SEQUENCE, IMAGE, filler=False)
def many_branches(d: Draft, x: Tensor) -> Tensor:
    """Past 16 vertices, the order of DL4J's hash sets shows in the order of the parameters."""
    require(not x.channels_last)
    tensors = [resized(d, x, 3)]
    for _ in range(d.integer(16, 24)):
        if len(tensors) > 2 and d.chance(0.2):
            pair = [tensors[i] for i in d.rng.choice(len(tensors), 2, replace=False)]
            tensors.append(d.vertex(new("ElementWiseVertex", "Add"), *pair))
        else:
            tensors.append(_plain_layer(d, d.pick(tensors[:4] + tensors[-1:])))
    used = {source for node in d.nodes for source in node.sources}
    ends = [tensor for tensor in tensors if tensor.source not in used]
    return _plain_layer(d, d.vertex(new("MergeVertex"), *ends, channels=3 * len(ends)))


def _plain_layer(d: Draft, x: Tensor) -> Tensor:
    """A layer that every release has."""
    options = {"nIn": x.channels, "nOut": 3, "activation": new("ActivationTanH")}
    if x.rank == IMAGE:
        options["kernelSize"] = [1, 1]
    name = {FLAT: "DenseLayer", SEQUENCE: "LSTM", IMAGE: "ConvolutionLayer"}[x.rank]
    return d.layer(built(name, **options), x, channels=3)
