"""The arithmetic of DL4J's NativeImageLoader, which is OpenCV's, down to its rounding.

Its bilinear resize reads the four pixels around each new one and no others, however far it
shrinks. So only those are taken out of the decoded picture.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile

from ndserve.source import Array
from ndserve.vision.decoding import Picture

_WEIGHT_ONE = 1 << 11
# Of red, green and blue, in 15 bits.
_GRAY_WEIGHTS = np.array([9798, 19235, 3735], np.int32)
_STRIP_PIXELS = 1 << 16
# By Pillow's name for a BMP's packing: the bits of red, green and blue.
_HIGH_COLOUR_MASKS = {"BGR;15": (0xF8, 0xF8, 0xF8), "BGR;16": (0xF8, 0xFC, 0xF8)}


class _Taps(NamedTuple):
    """Along one axis: the places that are read, and which two of them make each new pixel."""

    read: Array
    pairs: Array
    weights: Array


def resized(picture: Picture, width: int, height: int, gray: bool) -> Array:
    """Upright RGB or gray, as [channels, height, width] from 0 to 255."""
    across = _taps(picture.size[0], width, hold_edges=True)
    down = _taps(picture.size[1], height, hold_edges=False)
    rows, columns = (across.read, down.read) if picture.sideways else (down.read, across.read)
    stored = picture.stored
    rows = rows if picture.row_step == 1 else stored.height - 1 - rows[::-1]
    columns = columns if picture.column_step == 1 else stored.width - 1 - columns[::-1]
    planes = picture.upright(_gathered(stored, rows, columns))
    if gray and len(planes) == 3:
        planes = (np.einsum("c,cyx->yx", _GRAY_WEIGHTS, planes)[None] + (1 << 14)) >> 15
    if stored.mode.startswith("I"):
        planes = _blended_deep(planes, across, down)
    elif picture.size != (width, height):
        planes = _blended(planes, across, down)
    return np.broadcast_to(planes, (1 if gray else 3, height, width))


def _taps(old: int, new: int, hold_edges: bool) -> _Taps:
    """Past an edge, OpenCV gives one column all the weight, but blends a row with itself."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    if hold_edges:
        centres = centres.clip(0, old - 1)
    before = np.floor(centres)
    places = np.clip([before, before + 1], 0, old - 1).astype(np.intp)
    read, pairs = np.unique(places, return_inverse=True)
    share = centres - before
    return _Taps(read, pairs.reshape(2, new), np.stack([1 - share, share]))


def _gathered(stored: Image.Image, rows: Array, columns: Array) -> Array:
    """Strip by strip, since a second copy of a large picture would double its memory."""
    # Loading forgets the tiles.
    tile = stored.tile[0].args if isinstance(stored, BmpImageFile) else None
    packing = tile[0] if tile else None
    strips = rows // max(1, _STRIP_PIXELS // stored.width)
    pieces = []
    for wanted in np.split(rows, np.flatnonzero(np.diff(strips)) + 1):
        strip = _planes(stored.crop((0, wanted[0], stored.width, wanted[-1] + 1)))
        pieces.append(strip[:, wanted - wanted[0]].take(columns, axis=2))
    planes = np.concatenate(pieces, axis=1)
    if stored.mode == "CMYK":
        light = 255 - planes[3].astype(np.int32)
        planes = light - (planes[:3] * light >> 8)
    elif packing in _HIGH_COLOUR_MASKS:
        # OpenCV leaves the missing low bits at zero, where Pillow stretches to 255.
        planes &= np.array(_HIGH_COLOUR_MASKS[packing], np.uint8)[:, None, None]
    return planes


def _planes(strip: Image.Image) -> Array:
    if strip.mode in ("1", "LA", "P", "RGBA"):
        strip = strip.convert("L" if strip.mode in ("1", "LA") else "RGB")
    return np.atleast_3d(np.asarray(strip)).transpose(2, 0, 1)


def _blended(planes: Array, across: _Taps, down: _Taps) -> Array:
    """Each shift drops the bits that OpenCV's fixed-point code drops."""
    left, right = np.rint(across.weights * _WEIGHT_ONE).astype(np.int32)
    upper, lower = np.rint(down.weights * _WEIGHT_ONE).astype(np.int32)[..., None]
    blended = np.empty((len(planes), len(upper), len(left)), np.uint8)
    for plane, result in zip(planes, blended, strict=True):
        narrow = plane.take(across.pairs[0], axis=1) * left
        narrow += plane.take(across.pairs[1], axis=1) * right
        narrow >>= 4
        above, below = narrow[down.pairs[0]], narrow[down.pairs[1]]
        above *= upper
        below *= lower
        above >>= 16
        below >>= 16
        above += below
        above += 2
        result[:] = above >> 2
    return blended


def _blended_deep(planes: Array, across: _Taps, down: _Taps) -> Array:
    """16-bit gray keeps its precision, as fractions of a level of 255."""
    narrow = (planes[:, :, across.pairs] * across.weights).sum(axis=2)
    blended: Array = (narrow[:, down.pairs] * down.weights[..., None]).sum(axis=1)
    return np.rint(blended) / 257
