"""Resizes as OpenCV's bilinear does, which DL4J and the YOLO libraries use.

It reads the four pixels around each new one and no others, however far it shrinks. So only those
are taken out of the decoded picture.
"""

from io import BytesIO
from typing import NamedTuple, cast

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile

from ndserve.core.source import Array
from ndserve.processing.pictures.decoding import Picture
from ndserve.processing.pictures.geometry import Layout, Span

_WEIGHT_ONE = 1 << 11
# The weights of red, green and blue have 15 bits.
_GRAY_WEIGHTS = np.array([9798, 19235, 3735], np.int32)
_STRIP_PIXELS = 1 << 17
# A band has so few values that the work on them stays in the cache.
_BAND_VALUES = 1 << 16
# These are the bits of red, green and blue, by Pillow's name for a BMP's packing.
_HIGH_COLOUR_MASKS = {"BGR;15": (0xF8, 0xF8, 0xF8), "BGR;16": (0xF8, 0xFC, 0xF8)}


class _Taps(NamedTuple):
    """Along one axis: the places that are read, and which two of them make each new pixel."""

    read: Array
    pairs: Array
    weights: Array


def resize_as_opencv(picture: Picture, layout: Layout, gray: bool) -> Array:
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
    elif all(span.length == 2 * span.resized for span in layout):
        pixels = _halve(pixels)
    elif blends:
        pixels = _blend(pixels[..., :colours], across, down)
    return pixels[..., :colours].transpose(2, 0, 1)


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
    strips = rows // max(1, _STRIP_PIXELS // stored.width)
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
    shared = Image.frombuffer("RGBX", stored.size, pixels, "raw", "RGBX", 0, 1)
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
    planes, height, width = pixels.transpose(2, 0, 1), down.pairs.shape[1], across.pairs.shape[1]
    sideways = np.rint(across.weights * _WEIGHT_ONE).astype(np.int32).ravel()
    upper, lower = np.rint(down.weights * _WEIGHT_ONE).astype(np.int32)[..., None]
    blended = np.empty((len(planes), height, width), np.uint8)
    step = max(1, _BAND_VALUES // (len(planes) * width))
    for band in (slice(top, top + step) for top in range(0, height, step)):
        first, second = down.pairs[:, band]
        both = planes[:, first[0] : second[-1] + 1].astype(np.int32, order="C")
        both *= sideways
        narrow = both[..., :width] + both[..., width:]
        narrow >>= 4
        above, below = narrow.take(first - first[0], 1), narrow.take(second - first[0], 1)
        above *= upper[band]
        below *= lower[band]
        above >>= 16
        below >>= 16
        above += below
        above += 2
        above >>= 2
        blended[:, band] = above
    return blended.transpose(1, 2, 0)


def _halve(pixels: Array) -> Array:
    """Four equal weights make `_blend` a rounded mean, which 16 bits hold."""
    left, right = np.split(
        np.add(pixels[::2], pixels[1::2], dtype=np.uint16, casting="unsafe"), 2, 1
    )
    sums: Array = left + right
    sums += 2
    sums >>= 2
    return sums


def _blend_deep(pixels: Array, across: _Taps, down: _Taps) -> Array:
    """16-bit gray keeps its precision, as fractions of a level of 255."""
    narrow = (pixels.reshape(len(pixels), 2, -1) * across.weights).sum(axis=1)
    blended: Array = (narrow[down.pairs] * down.weights[..., None]).sum(axis=0)[..., None]
    return np.rint(blended) / 257
