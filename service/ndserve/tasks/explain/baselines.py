"""The input that stands for "nothing there", from which attributions are measured."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ndserve.core.card import Shape
from ndserve.core.errors import InputError, quoted, unknown
from ndserve.core.source import Array
from ndserve.processing.pictures.heat import window
from ndserve.processing.pictures.preparation import Frame


def given(baseline: Any, sent: Mapping[str, Shape], feeds: Mapping[str, Array]) -> dict[str, Array]:
    """A caller's number, array or arrays by name, for the inputs that were sent in `sent`."""
    if not sent:
        raise InputError("tokens take no baseline: theirs is an embedding of zeros")
    named = baseline if isinstance(baseline, Mapping) else dict.fromkeys(sent, baseline)
    if strange := [name for name in named if name not in sent]:
        raise InputError(f"baseline: {unknown('input', str(strange[0]), sent)}")
    return {name: _fitted(name, values, sent[name], feeds[name]) for name, values in named.items()}


def backgrounds(
    images: Array, frames: Sequence[Frame], boxes: Sequence[Sequence[float]], channels_last: bool
) -> Array:
    """Each image filled with its median colour outside its box, and any letterbox left as it is.

    From black, a dark object would get no attribution, and the ground around it would get all.
    """
    filled = images.copy()
    for number, image in enumerate(filled):
        pixels = image if channels_last else image.transpose(1, 2, 0)
        frame, (height, width) = frames[number % len(frames)], pixels.shape[:2]
        picture = pixels[window(frame, height, width)]
        scale = np.divide(picture.shape[1::-1], (frame.width, frame.height))
        x1, y1, x2, y2 = np.rint(np.tile(scale, 2) * boxes[number]).astype(int)
        outside = np.ones(picture.shape[:2], bool)
        outside[y1:y2, x1:x2] = False
        picture[:] = np.median(picture[outside if outside.any() else ~outside], axis=0)
    return filled


def _fitted(name: str, values: Any, sent: Shape, feed: Array) -> Array:
    try:
        array = np.asarray(values).astype(feed.dtype, casting="same_kind")
        if np.isfinite(array).all():
            return np.broadcast_to(array, sent).reshape(feed.shape)
    except (ValueError, TypeError):
        pass
    raise InputError(
        f"the baseline of {quoted(name)} must be finite numbers that broadcast to {list(sent)}"
    )
