"""Resizes as Pillow does, or with OpenCV's bilinear, which DL4J and the YOLO libraries use.

Pillow averages all the pixels that a new one covers. OpenCV reads the four pixels around each new
one and no others, however far it shrinks. So only those are taken out of the decoded picture, and
OpenCV's arithmetic is followed down to its rounding.
"""

from collections.abc import Sequence
from io import BytesIO
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile

from ndserve.core.card import Filter
from ndserve.core.source import Array
from ndserve.processing.pictures.decoding import Picture, convert_strip
from ndserve.processing.pictures.geometry import Layout, Span

# A JPEG is decoded at 1/2, 1/4 or 1/8 size only while that is still this many times too large.
_DRAFT_MARGIN = 3
_PILLOW_STRIP_PIXELS = 1 << 20

_WEIGHT_ONE = 1 << 11
# The weights of red, green and blue have 15 bits.
_GRAY_WEIGHTS = np.array([9798, 19235, 3735], np.int32)
_OPENCV_STRIP_PIXELS = 1 << 17
# A band has so few values that the work on them stays in the cache.
_BAND_VALUES = 1 << 15
# These are the bits of red, green and blue, by Pillow's name for a BMP's packing.
_HIGH_COLOUR_MASKS = {"BGR;15": (0xF8, 0xF8, 0xF8), "BGR;16": (0xF8, 0xFC, 0xF8)}


def resize(picture: Picture, layout: Layout, filter: Filter, *, gray: bool) -> Array:
    """Give upright RGB or gray, as [channels, height, width] from 0 to 255.

    Only the pixels that a crop keeps are made, since a thin picture would grow without bound.
    """
    if filter == "opencv":
        return _resize_as_opencv(picture, layout, gray)
    return _resize_as_pillow(picture, layout, filter, gray)


def to_picture(planes: Array) -> Picture:
    """Make a picture of what `resize` gave in colour. Floats are the levels of 16-bit gray."""
    if planes.dtype.kind == "f":
        return Picture(Image.fromarray(np.rint(planes[0] * 257).astype(np.uint16)))
    return Picture(Image.fromarray(planes.transpose(1, 2, 0).astype(np.uint8)))


def _resize_as_pillow(picture: Picture, layout: Layout, filter: Filter, gray: bool) -> Array:
    """The picture is resized as it is stored, since turning it last saves a large copy."""
    stored, spans = picture.stored, layout.spans[:: -1 if picture.sideways else 1]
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
        first=int(layout.down_first != picture.sideways),
    )
    planes = picture.turn_upright(np.atleast_3d(np.asarray(small)).transpose(2, 0, 1))
    return np.broadcast_to(planes, (1 if gray else 3, *planes.shape[1:]))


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
    step = max(1, _PILLOW_STRIP_PIXELS // max(length, size[first]))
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


class _Taps(NamedTuple):
    """Along one axis: the places that are read, and which two of them make each new pixel."""

    read: Array
    pairs: Array
    weights: Array


def _resize_as_opencv(picture: Picture, layout: Layout, gray: bool) -> Array:
    width, height = (len(span.kept) for span in layout.spans)
    across = _find_taps(layout.across, hold_edges=True)
    down = _find_taps(layout.down, hold_edges=False)
    # At its own size, or at a third or a fifth of it, each new pixel is one of the old.
    blends = bool(across.weights[1].any() or down.weights[1].any())
    rows = down.read if blends else down.read[down.pairs[0]]
    pixels = _gather_upright(picture, rows, across.read[across.pairs[: 1 + blends].ravel()])
    colours = min(3, pixels.shape[2])
    if gray and colours == 3:
        pixels = np.einsum("yxc,c->yx", pixels[..., :3], _GRAY_WEIGHTS)
        pixels = (pixels[..., None] + (1 << 14)) >> 15
    if picture.stored.mode.startswith("I"):
        pixels = _blend_deep(pixels, across, down) if blends else pixels / 257
    elif blends:
        pixels = _blend(pixels, across, down)
    planes = pixels[..., :colours].transpose(2, 0, 1)
    return np.broadcast_to(planes, (1 if gray else 3, height, width))


def _gather_upright(picture: Picture, rows: Array, columns: Array) -> Array:
    """Give [rows, columns, channels] at these places of the upright picture."""
    stored = picture.stored
    rows, columns = (columns, rows) if picture.sideways else (rows, columns)
    rows = rows if picture.row_step == 1 else stored.height - 1 - rows
    columns = columns if picture.column_step == 1 else stored.width - 1 - columns
    read, order = np.unique(rows, return_inverse=True)
    pixels = _gather(stored, read, columns)
    pixels = pixels if np.array_equal(read, rows) else pixels[order]
    return np.ascontiguousarray(pixels.swapaxes(0, 1)) if picture.sideways else pixels


def _find_taps(span: Span, hold_edges: bool) -> _Taps:
    """Past an edge, OpenCV gives one column all the weight, but blends a row with itself."""
    old, kept = span.length, np.arange(span.kept.start, span.kept.stop)
    centres = ((kept + 0.5) * (1 / (span.resized / old)) - 0.5).astype(np.float32)
    if hold_edges:
        centres = centres.clip(0, old - 1)
    before = np.floor(centres)
    places = np.clip([before, before + 1], 0, old - 1).astype(np.intp) + span.start
    read, pairs = np.unique(places, return_inverse=True)
    share = centres - before
    return _Taps(read, pairs.reshape(2, len(kept)), np.stack([1 - share, share]))


def _gather(stored: Image.Image, rows: Array, columns: Array) -> Array:
    """Go strip by strip, since a second copy of a large picture would double its memory."""
    # Loading forgets the tiles.
    tile = stored.tile[0].args if isinstance(stored, BmpImageFile) and stored.tile else None
    packing = tile[0] if tile else None
    whole = _decode_jpeg(stored)
    strips = rows // max(1, _OPENCV_STRIP_PIXELS // stored.width)
    pixels: Array = np.empty(0)
    for at in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(strips)) + 1):
        top, bottom = rows[at[0]], rows[at[-1]] + 1
        box = 0, top, stored.width, bottom
        strip = _to_array(stored.crop(box)) if whole is None else whole[top:bottom]
        if not pixels.size:
            pixels = np.empty((len(rows), len(columns), strip.shape[2]), strip.dtype)
        wanted = strip if len(strip) == len(at) else strip[rows[at] - top]
        # With any other mode, `take` would copy twice.
        wanted.take(columns, axis=1, out=pixels[at[0] : at[-1] + 1], mode="wrap")
    if stored.mode == "CMYK":
        light = 255 - pixels[..., 3:].astype(np.int32)
        pixels = light - (pixels[..., :3] * light >> 8)
    elif packing in _HIGH_COLOUR_MASKS:
        # OpenCV leaves the missing low bits at zero, where Pillow stretches to 255.
        pixels[..., :3] &= np.array(_HIGH_COLOUR_MASKS[packing], np.uint8)
    return pixels


def _decode_jpeg(stored: Image.Image) -> Array | None:
    """Decode a colour JPEG straight into an array, which spares two copies of every row."""
    if not (isinstance(stored, JpegImageFile) and stored.mode == "RGB" and stored.tile):
        return None
    pixels = np.zeros((stored.height, stored.width, 4), np.uint8)
    shared = Image.frombuffer("RGBX", stored.size, pixels.data, "raw", "RGBX", 0, 1)
    shared.frombytes(cast(BytesIO, stored.fp).getvalue(), "jpeg", stored.tile[0].args)
    return pixels


def _to_array(strip: Image.Image) -> Array:
    if strip.mode in ("1", "LA", "P", "RGBA"):
        strip = strip.convert("L" if strip.mode in ("1", "LA") else "RGB")
    if strip.mode == "RGB":
        # Pillow holds four bytes for a pixel, and NumPy moves four much faster than three.
        return np.ndarray((strip.height, strip.width, 4), np.uint8, strip.tobytes("raw", "RGBX"))
    return np.atleast_3d(np.asarray(strip))


def _blend(pixels: Array, across: _Taps, down: _Taps) -> Array:
    """A row has each new pixel's left neighbour, and then each one's right.

    Each shift drops the bits that OpenCV's fixed-point code drops.
    """
    channels, (height, width) = pixels.shape[2], (down.pairs.shape[1], across.pairs.shape[1])
    sideways = np.rint(across.weights * _WEIGHT_ONE).astype(np.int32).repeat(channels)
    upper, lower = np.rint(down.weights * _WEIGHT_ONE).astype(np.int32)[..., None]
    rows, half = pixels.reshape(len(pixels), -1), width * channels
    blended = np.empty((height, half), np.uint8)
    step = max(1, _BAND_VALUES // half)
    for band in (slice(top, top + step) for top in range(0, height, step)):
        first, second = down.pairs[:, band]
        both = rows[first[0] : second[-1] + 1].astype(np.int32)
        both *= sideways
        narrow = both[:, :half] + both[:, half:]
        narrow >>= 4
        above, below = narrow[first - first[0]], narrow[second - first[0]]
        above *= upper[band]
        below *= lower[band]
        above >>= 16
        below >>= 16
        above += below
        above += 2
        above >>= 2
        blended[band] = above
    return blended.reshape(height, width, channels)


def _blend_deep(pixels: Array, across: _Taps, down: _Taps) -> Array:
    """16-bit gray keeps its precision, as fractions of a level of 255."""
    narrow = (pixels.reshape(len(pixels), 2, -1) * across.weights).sum(axis=1)
    blended: Array = (narrow[down.pairs] * down.weights[..., None]).sum(axis=0)[..., None]
    return np.rint(blended) / 257
