"""Grad-CAM (Selvaraju et al., 2017): a layer's feature maps, weighted by their gradients."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ndserve.core.card import MASK_SUFFIX, Card, Shape, TensorSpec
from ndserve.core.errors import InputError, quoted, unknown
from ndserve.core.source import Array
from ndserve.tasks.explain.graph_facts import Survey
from ndserve.tasks.explain.receptive_fields import Cells, find_cells

# Convolutions after a global pooling, and those that gate channels, have no map to show.
_CANDIDATES = 6


def candidates(
    survey: Survey, layers: Collection[str], asked: str | None, output: str
) -> list[str]:
    """The layers that may do, the best first. Only a run tells a foreign graph's shapes."""
    behind = survey.behind(output)
    if asked is not None:
        if asked not in layers:
            raise InputError(unknown("layer", asked, layers))
        if asked not in behind:
            raise InputError(f"the layer {quoted(asked)} does not lead to {quoted(output)}")
        return [asked]
    found = [name for name in reversed(survey.convolutions) if name in behind]
    if not found:
        raise InputError(
            f"grad_cam needs a convolution, and there is none before {quoted(output)}; "
            "use saliency or integrated_gradients"
        )
    return found[:_CANDIDATES]


def chosen(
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


def heat_of(activations: Array, gradients: Array, channel_axis: int, *, pooled: bool) -> Array:
    """[N, positions...]. Averaged gradients would light every object of the target's kind, so a
    target that has a place keeps each position's own (Draelos and Carin's HiResCAM)."""
    activations, gradients = (np.moveaxis(x, channel_axis, 1) for x in (activations, gradients))
    if pooled:
        gradients = gradients.mean(axis=tuple(range(2, gradients.ndim)), keepdims=True)
    heat: Array = np.maximum((activations * gradients).sum(axis=1, dtype=np.float32), 0)
    return heat


def spread(
    heat: Array,
    layer: str | None,
    spec: TensorSpec,
    feeds: Mapping[str, Array],
    survey: Survey,
    card: Card,
    *,
    fading: bool,
) -> Array | None:
    """Heat laid over an input, and the same in each channel; None if that has other axes.

    Each cell lies at the centre of its receptive field in `layer`. With no layer, the cells divide
    the input evenly.
    """
    sent = feeds[spec.name]
    form = unfolded(spec, sent.shape, heat.ndim + 1, card)
    if form is None or len(heat) != len(sent):
        return None
    channel_axis = len(form) - 1 if is_channels_last(spec, form, card) else 1
    sizes = {axis: size for axis, size in enumerate(form) if axis not in (0, channel_axis)}
    shapes = {name: array.shape for name, array in feeds.items()}
    found = tuple(map(Cells, sizes.values()))
    if layer is not None:
        found = find_cells(
            survey.inference, shapes, spec.name, sizes, survey.values.get(layer, layer)
        )
    for axis, (size, cells) in enumerate(zip(sizes.values(), found, strict=True), 1):
        heat = _interpolate(heat, axis, size, cells.stretch(heat.shape[axis]), fading)
    heat = np.expand_dims(heat, channel_axis)
    if spec.maskable and (mask := feeds.get(spec.name + MASK_SUFFIX)) is not None:
        if mask.ndim == 2 and mask.shape[1] > 1:
            mask = np.expand_dims(mask, channel_axis)
        heat = heat * mask.reshape(*mask.shape, *[1] * (heat.ndim - mask.ndim))
    return np.broadcast_to(heat, form).reshape(sent.shape).copy()


def unfolded(spec: TensorSpec, shape: Shape, rank: int, card: Card) -> Shape | None:
    """An input's shape at the rank of an image or a sequence, if it has such a form."""
    if len(shape) == rank:
        return shape
    forms = [*spec.also_accepts, *([card.image.shape] if card.image else [])]
    for form in (form for form in forms if len(form) == rank):
        if min(form[1:]) > 0 and math.prod(form[1:]) == math.prod(shape[1:]):
            return (shape[0], *form[1:])
    holds_tokens = spec.vocabulary is not None or np.dtype(spec.dtype).kind != "f"
    if (len(shape), rank) != (2, 3) or not holds_tokens:
        return None
    return (*shape, 1) if spec.channels_last else (shape[0], 1, shape[1])


def is_channels_last(spec: TensorSpec, shape: Shape, card: Card) -> bool:
    if spec.time_axis is not None and len(spec.shape) == 3:
        return spec.time_axis == 1
    if spec.channels_last is not None:
        return spec.channels_last
    if card.image and len(shape) == 4:
        return card.image.channels_last
    # Nothing says, so the channels are taken to be the fewer.
    return shape[-1] < shape[1]


def _interpolate(heat: Array, axis: int, size: int, cells: Cells, fading: bool) -> Array:
    """Linear between the centres of the cells, and then down to zero over one more cell.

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
    laid: Array = heat.take(below, axis) * lower + heat.take(above, axis) * upper
    return laid
