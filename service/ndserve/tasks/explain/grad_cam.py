"""Grad-CAM (Selvaraju et al., 2017): a layer's feature maps, weighted by their gradients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ndserve.core.card import MASK_SUFFIX, Shape, TensorSpec
from ndserve.core.errors import InputError, listed, quoted, unknown
from ndserve.core.source import Array
from ndserve.tasks.explain.context import ExplainContext, Runs
from ndserve.tasks.explain.layouts import find_layout
from ndserve.tasks.explain.receptive_fields import Cells, find_cells
from ndserve.tasks.explain.targets import select_targets

# Convolutions after a global pooling, and those that gate channels, have no map to show.
_CANDIDATES = 6


def attribute(context: ExplainContext) -> Runs[dict[str, Array]]:
    facts, specs, request = context.facts, context.specs, context.request
    candidates = _list_candidates(context)
    epsilon, activations, _ = yield from select_targets(context, candidates)
    has_place = context.output in facts.time_axes or (
        epsilon.ndim > 2 and epsilon[0].size > max(epsilon.shape[1:])
    )
    feeding = facts.find_upstream(candidates[0]) & specs.keys()
    # ONNX's own convolutions always have their channels first.
    is_last = facts.signature.layers and any(specs[name].channels_last for name in feeding)
    channel_axis = -1 if is_last else 1
    layer = _choose_layer(candidates, activations, epsilon.shape, channel_axis)
    context.result.layer = layer
    layers = tuple(sorted({*request.variant.activations, layer}))
    request = replace(request, variant=request.variant._replace(activations=layers))
    gradients = yield from context.compute_target_gradient(request, epsilon, [layer])
    heat = _compute_heat(activations[layer], gradients[layer], channel_axis, pooled=not has_place)
    # Training ties each cell of a detector's grid to its own part of the picture.
    is_grid = context.decoder and heat.shape[1:] == context.decoder.get_grid(epsilon.shape)
    upstream = facts.find_upstream(layer)
    maps = {
        name: _upsample(context, heat, None if is_grid else layer, spec, fading=has_place)
        for name, spec in specs.items()
        if name in upstream
    }
    if found := {name: array for name, array in maps.items() if array is not None}:
        return found
    raise InputError(
        f"the layer {quoted(layer)} has shape {list(activations[layer].shape)}, which cannot be "
        f"laid over the input {listed(maps)}; name another as layer, or use another method"
    )


def _list_candidates(context: ExplainContext) -> list[str]:
    """List the layers that may do, the best first. Only a run tells a foreign graph's shapes."""
    asked, output, layers = context.options.layer, context.output, context.engine.offered
    upstream = context.facts.find_upstream(output)
    if asked is not None:
        if asked not in layers:
            raise InputError(unknown("layer", asked, layers))
        if asked not in upstream:
            raise InputError(f"the layer {quoted(asked)} does not lead to {quoted(output)}")
        return [asked]
    if context.decoder and context.decoder.spec.grid is None:
        raise InputError(
            f"grad_cam needs a layer for a detector of kind {quoted(context.decoder.spec.kind)}, "
            "whose boxes do not all come from its last convolution; name one, or use saliency"
        )
    found = [name for name in reversed(context.facts.convolutions) if name in upstream]
    if not found:
        raise InputError(
            f"grad_cam needs a convolution, and there is none before {quoted(output)}; "
            "use saliency or integrated_gradients"
        )
    return found[:_CANDIDATES]


def _choose_layer(
    names: Sequence[str], activations: Mapping[str, Array], output: Shape, channel_axis: int
) -> str:
    """A head that gives the scores for each place would show only the place asked about."""
    shapes = {name: activations[name].shape for name in names}
    maps = [
        name
        for name, shape in shapes.items()
        if len(shape) > 2 and math.prod(shape[1:]) > shape[channel_axis]
    ]
    if not maps:
        raise InputError(
            f"grad_cam needs a layer with channels and several positions, but {quoted(names[0])} "
            f"has shape {list(shapes[names[0]])}; name another as layer"
        )
    is_head = sorted(shapes[maps[0]]) == sorted(output)
    return maps[1] if is_head and len(maps) > 1 else maps[0]


def _compute_heat(
    activations: Array, gradients: Array, channel_axis: int, *, pooled: bool
) -> Array:
    """Give [N, positions...]. Averaged gradients would light every object of the target's kind, so
    a target that has a place keeps each position's own (Draelos and Carin's HiResCAM)."""
    activations, gradients = (np.moveaxis(x, channel_axis, 1) for x in (activations, gradients))
    if pooled:
        gradients = gradients.mean(axis=tuple(range(2, gradients.ndim)), keepdims=True)
    heat: Array = np.maximum((activations * gradients).sum(axis=1, dtype=np.float32), 0)
    return heat


def _upsample(
    context: ExplainContext, heat: Array, layer: str | None, spec: TensorSpec, *, fading: bool
) -> Array | None:
    """Lay heat over an input, the same in each channel. Give None if the input has other axes.

    Each cell lies at the centre of its receptive field in `layer`. With no layer, the cells divide
    the input evenly.
    """
    facts, feeds = context.facts, context.request.feeds
    feed = feeds[spec.name]
    layout = find_layout(spec, feed.shape, heat.ndim + 1, context.card)
    if layout is None or len(heat) != len(feed):
        return None
    form, channel_axis = layout
    sizes = {axis: size for axis, size in enumerate(form) if axis not in (0, channel_axis)}
    found = tuple(map(Cells, sizes.values()))
    if layer is not None:
        shapes = {name: array.shape for name, array in feeds.items()}
        value = facts.values.get(layer, layer)
        found = find_cells(facts.inference, shapes, spec.name, sizes, value)
    for axis, (size, cells) in enumerate(zip(sizes.values(), found, strict=True), 1):
        heat = _interpolate(heat, axis, size, cells.stretch(heat.shape[axis]), fading)
    heat = np.expand_dims(heat, channel_axis)
    if spec.maskable and (mask := feeds.get(spec.name + MASK_SUFFIX)) is not None:
        if mask.ndim == 2 and mask.shape[1] > 1:
            mask = np.expand_dims(mask, channel_axis)
        heat = heat * mask.reshape(*mask.shape, *[1] * (heat.ndim - mask.ndim))
    return np.broadcast_to(heat, form).reshape(feed.shape).copy()


def _interpolate(heat: Array, axis: int, size: int, cells: Cells, fading: bool) -> Array:
    """Go linearly between the centres of the cells, and then down to zero over one more cell.

    Without `fading`, it first stays level to the edge of the last cell. With it, a lone hot cell
    at the border still peaks at its centre.
    """
    places = (np.arange(size) - cells.first) / cells.step
    inside = places.clip(0, cells.size - 1)
    kept = ((1 if fading else 1.5) - abs(places - inside)).clip(0, 1) if cells.size > 1 else 1
    below = inside.astype(int)
    above, share = np.minimum(below + 1, cells.size - 1), inside - below
    lower, upper = (
        (weights * kept).astype(np.float32).reshape(-1, *[1] * (heat.ndim - 1 - axis))
        for weights in (1 - share, share)
    )
    result: Array = heat.take(below, axis) * lower + heat.take(above, axis) * upper
    return result
