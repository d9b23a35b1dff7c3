"""The input that stands for "nothing there", from which attributions are measured."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ndserve.core.card import Shape
from ndserve.core.errors import InputError, quoted, unknown
from ndserve.core.source import Array
from ndserve.processing.pictures.geometry import Frame
from ndserve.tasks.backward import is_continuous
from ndserve.tasks.explain.context import ExplainContext
from ndserve.tasks.explain.layouts import find_layout


def make_baselines(context: ExplainContext) -> dict[str, Array]:
    """Give the caller's baselines, or else for a box its image's background."""
    feeds, baseline = context.request.feeds, context.options.baseline
    shapes = context.inputs.get_shapes(
        n for n, spec in context.specs.items() if is_continuous(spec)
    )
    if baseline is not None:
        if not shapes:
            raise InputError("tokens take no baseline: theirs is an embedding of zeros")
        named = baseline if isinstance(baseline, Mapping) else dict.fromkeys(shapes, baseline)
        if strange := [name for name in named if name not in shapes]:
            raise InputError(f"baseline: {unknown('input', str(strange[0]), shapes)}")
        return {name: _broadcast(name, x, shapes[name], feeds[name]) for name, x in named.items()}
    spec = context.specs[name := context.card.main_spec.name]
    layout = find_layout(spec, feeds[name].shape, 4, context.card)
    boxes = [target["box"] for target in context.result.targets if "box" in target]
    if not (layout and name in shapes and len(boxes) == layout.shape[0]):
        return {}
    images, frames = feeds[name].copy(), context.frames
    for row, pixels in enumerate(layout.move_channels(images, -1)):
        _fill_with_background(pixels, frames[row % len(frames)], boxes[row])
    return {name: images}


def _fill_with_background(pixels: Array, frame: Frame, box: Sequence[float]) -> None:
    """Fill an image with its median colour outside the box, and leave any letterbox as it is.

    From black, a dark object would get no attribution, and the ground around it would get all.
    """
    picture = frame.crop(pixels)
    origin, end = np.split(frame.find_seen(), 2)
    scale = np.divide(picture.shape[1::-1], end - origin)
    x1, y1, x2, y2 = np.rint(np.tile(scale, 2) * (box - np.tile(origin, 2))).clip(0).astype(int)
    outside = np.ones(picture.shape[:2], bool)
    outside[y1:y2, x1:x2] = False
    picture[:] = np.median(picture[outside if outside.any() else ~outside], axis=0)


def _broadcast(name: str, values: Any, shape: Shape, feed: Array) -> Array:
    try:
        array = np.asarray(values).astype(feed.dtype, casting="same_kind")
        if np.isfinite(array).all():
            return np.broadcast_to(array, shape).reshape(feed.shape)
    except (ValueError, TypeError):
        pass
    raise InputError(
        f"the baseline of {quoted(name)} must be finite numbers that broadcast to {list(shape)}"
    )
