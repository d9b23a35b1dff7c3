"""Grad-CAM (Selvaraju et al., 2017): a layer's feature maps, weighted by their gradients."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from ndserve.core.card import FREE, MASK_SUFFIX, Shape, TensorSpec
from ndserve.core.errors import InputError, listed, quoted, unknown
from ndserve.core.source import Array
from ndserve.tasks.explain.context import ExplainContext, Runs
from ndserve.tasks.explain.heat_maps import spread_heat
from ndserve.tasks.explain.layouts import Layout, find_layout
from ndserve.tasks.explain.receptive_fields import average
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
    inputs = facts.find_upstream(candidates[0]) & specs.keys()
    # ONNX's own convolutions always have their channels first.
    is_last = facts.signature.layers and any(specs[name].channels_last for name in inputs)
    usual_axis = -1 if is_last else 1
    layer = _choose_layer(candidates, activations, epsilon.shape, usual_axis)
    maps = activations[layer]
    layouts = _find_layouts(context, layer, maps.shape)
    centres = {
        name: _find_centres(context, layer, maps.shape, name, x) for name, x in layouts.items()
    }
    channel_axis = _choose_channel_axis(chain(*centres.values()), usual_axis)
    context.result.layer = layer
    layers = tuple(sorted({*request.variant.activations, layer}))
    request = replace(request, variant=request.variant._replace(activations=layers))
    gradients = yield from context.compute_target_gradient(request, epsilon, [layer])
    heat = _compute_heat(maps, gradients[layer], channel_axis, pooled=not has_place)
    # Training ties each cell of a detector's grid to its own part of the picture.
    is_grid = context.decoder and heat.shape[1:] == context.decoder.get_grid(epsilon.shape)
    found = {}
    for name, layout in layouts.items():
        cells = [
            None if x is None or is_grid else average(x, [channel_axis]).squeeze(channel_axis)[0]
            for x in centres[name]
        ]
        sizes = tuple(layout.shape[axis] for axis in layout.position_axes)
        spread = spread_heat(heat, cells, sizes, has_place=has_place)
        found[name] = _fill_input(spread, specs[name], layout, request.feeds)
    return found


def _list_candidates(context: ExplainContext) -> list[str]:
    """List the layers that may do, the best first. Only a run tells an ONNX file's shapes."""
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


def _find_layouts(context: ExplainContext, layer: str, shape: Shape) -> dict[str, Layout]:
    """Find the inputs that lead to a layer, and that have its rows and its number of axes."""
    upstream, feeds = context.facts.find_upstream(layer), context.request.feeds
    layouts = {
        name: find_layout(spec, feeds[name].shape, len(shape), context.card)
        for name, spec in context.specs.items()
        if name in upstream
    }
    if found := {name: x for name, x in layouts.items() if x and x.shape[0] == shape[0]}:
        return found
    raise InputError(
        f"the layer {quoted(layer)} has shape {list(shape)}, which cannot be "
        f"laid over the input {listed(layouts)}; name another as layer, or use another method"
    )


def _find_centres(
    context: ExplainContext, layer: str, shape: Shape, name: str, layout: Layout
) -> list[Array | None]:
    facts, shapes = context.facts, {x: context.request.feeds[x].shape for x in context.specs}
    if all(spec.shape[:1] == (FREE,) for spec in context.specs.values()):
        # One row takes less memory, and has the same centres as any other.
        shapes = {x: (1, *sizes[1:]) for x, sizes in shapes.items()}
    value = facts.values.get(layer, layer)
    return facts.receptive_fields.find_centres(value, shape, name, layout, shapes)


def _choose_channel_axis(centres: Iterable[Array | None], usual: int) -> int:
    """A graph may transpose its maps. Their centres then show which axis has no positions."""
    arrays = [x for x in centres if x is not None]

    def measure_extent(axis: int) -> float:
        return sum(float(np.nanmax(x - np.fmin.reduce(x, axis, keepdims=True))) for x in arrays)

    return min(usual, -usual, key=measure_extent)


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


def _fill_input(heat: Array, spec: TensorSpec, layout: Layout, feeds: Mapping[str, Array]) -> Array:
    """Give an input's attributions: the same heat in each channel, and none where it is masked."""
    heat = np.expand_dims(heat, layout.channel_axis)
    if spec.maskable and (mask := feeds.get(spec.name + MASK_SUFFIX)) is not None:
        if mask.ndim == 2 and mask.shape[1] > 1:
            mask = np.expand_dims(mask, layout.channel_axis)
        heat = heat * mask.reshape(*mask.shape, *[1] * (heat.ndim - mask.ndim))
    return np.broadcast_to(heat, layout.shape).reshape(feeds[spec.name].shape).copy()
