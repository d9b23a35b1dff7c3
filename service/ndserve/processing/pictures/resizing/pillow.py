"""Resizes with Pillow, which averages all the pixels that a new one covers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ndserve.core.card import Filter
from ndserve.core.source import Array
from ndserve.processing.pictures.decoding import Picture, convert_strip
from ndserve.processing.pictures.geometry import Layout, Span

# A JPEG is decoded at 1/2, 1/4 or 1/8 size only while that is still this many times too large.
_DRAFT_MARGIN = 3
_STRIP_PIXELS = 1 << 20


def resize_as_pillow(picture: Picture, layout: Layout, filter: Filter, gray: bool) -> Array:
    """The picture is resized as it is stored, since turning it last saves a large copy."""
    stored, spans = picture.stored, layout[:: -1 if picture.sideways else 1]
    wanted = tuple(_DRAFT_MARGIN * span.resized for span in spans)
    reduced = stored.draft(None, (wanted[0], wanted[1])) if filter == "fast" else None
    extents = reduced[1][2:] if reduced else stored.size
    steps = picture.column_step, picture.row_step
    small = _filter_twice(
        stored,
        [len(span.kept) for span in spans],
        list(map(_find_edges, spans, extents, steps)),
        Image.Resampling.BICUBIC if filter == "bicubic" else Image.Resampling.BILINEAR,
        mode="L" if gray or stored.mode == "L" else "RGB",
        first=int(_goes_down_first(layout) != picture.sideways),
    )
    return picture.turn_upright(np.atleast_3d(np.asarray(small)).transpose(2, 0, 1))


def _goes_down_first(layout: Layout) -> bool:
    """Pillow would choose this order for the whole of the upright picture."""
    narrowed, shortened = (span.length - span.resized for span in layout)
    return shortened > max(0, 2 * narrowed)


def _filter_twice(
    stored: Image.Image,
    size: Sequence[int],
    edges: Sequence[tuple[float, float]],
    resample: Image.Resampling,
    mode: str,
    first: int,
) -> Image.Image:
    """Filter along the axis `first`, and then along the other. Values are rounded in between.

    The first pass goes strip by strip, so that a change of mode makes no second copy.
    """

    def pair(along: Any, other: Any) -> Any:
        return (other, along) if first else (along, other)

    def box(along: tuple[float, float], other: tuple[float, float]) -> Any:
        return pair(along[0], other[0]) + pair(along[1], other[1])

    (low, high), length = edges[1 - first], stored.size[first]
    # A new pixel reads as far as two of its own widths to each side.
    reach = 2 * max(1, (high - low) / size[1 - first]) + 1
    start, stop = max(0, int(low - reach)), min(stored.size[1 - first], int(high + reach) + 1)
    narrow = Image.new(mode, pair(size[first], stop - start))
    step = max(1, _STRIP_PIXELS // max(length, size[first]))
    for at in range(start, stop, step):
        count = min(step, stop - at)
        strip = stored.crop(box((0, length), (at, at + count)))
        strip = strip if strip.mode == mode else convert_strip(strip, mode)
        strip = strip.resize(pair(size[first], count), resample, box(edges[first], (0, count)))
        narrow.paste(strip, pair(0, at - start))
    part = box((0, size[first]), (low - start, high - start))
    return narrow.resize((size[0], size[1]), resample, part)


def _find_edges(span: Span, extent: float, step: int) -> tuple[float, float]:
    """Find where the kept pixels begin and end, along a stored axis of this extent."""
    whole = (span.start + span.length) * span.resized
    ends = [
        span.start * span.resized + at * span.length for at in (span.kept.start, span.kept.stop)
    ]
    low, high = ends if step == 1 else [whole - at for at in reversed(ends)]
    return min(extent, extent * low / whole), min(extent, extent * high / whole)
