"""Resizes as torchvision does a tensor of bytes, which is how transformers prepares a picture.

Its filters are Pillow's, but its weights have 16 bits. That moves one value in some hundreds by a
level, and a score of DETR's by 0.005.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image

from ndserve.core.card import Filter
from ndserve.core.settings import LONGEST_INPUT_SIDE
from ndserve.core.source import Array
from ndserve.processing.pictures.decoding import Picture, convert_strip
from ndserve.processing.pictures.geometry import Layout, Span

_STRIP_PIXELS = 1 << 18
_BAND_VALUES = 1 << 18
_MOST_BITS, _WEIGHT_LIMIT = 22, 1 << 15


class _Taps(NamedTuple):
    """For each new pixel: the stored places that it reads, and their weights in units of `bits`."""

    places: Array
    weights: Array
    bits: int


def resize_as_torchvision(picture: Picture, layout: Layout, filter: Filter, gray: bool) -> Array:
    """It filters across, in strips, and then down."""
    stored, sideways = picture.stored, picture.sideways
    steps = (picture.column_step, picture.row_step)[:: -1 if sideways else 1]
    across, down = (_find_taps(*axis, filter) for axis in zip(layout, steps, strict=True))
    mode = "L" if gray or stored.mode == "L" else "RGB"
    start, stop, width = int(down.places.min()), int(down.places.max()) + 1, picture.size[0]
    narrow = np.empty((stop - start, len(across.places), len(mode)), np.uint8)
    step = max(1, _STRIP_PIXELS // width)
    for top in range(start, stop, step):
        bottom = min(top + step, stop)
        strip = stored.crop((top, 0, bottom, width) if sideways else (0, top, width, bottom))
        strip = strip if strip.mode == mode else convert_strip(strip, mode)
        strip = strip if sideways else strip.transpose(Image.Transpose.TRANSPOSE)
        columns = _filter_rows(np.atleast_3d(np.asarray(strip)), across)
        narrow[top - start : bottom - start] = columns.swapaxes(0, 1)
    return _filter_rows(narrow, down._replace(places=down.places - start)).transpose(2, 0, 1)


def _find_taps(span: Span, step: int, filter: Filter) -> _Taps:
    # The largest weight sets the precision, even if its pixel is cropped away.
    new = range(span.resized) if span.resized <= LONGEST_INPUT_SIDE else span.kept
    scale = span.length / span.resized
    reach = max(1, scale) * (2 if filter == "bicubic" else 1)
    centres = (np.arange(new.start, new.stop)[:, None] + 0.5) * scale
    places = np.maximum(centres - reach + 0.5, 0).astype(np.intp) + np.arange(int(2 * reach) + 1)
    x = np.abs((places - centres + 0.5) * (1 / max(1, scale)))
    weights = _compute_cubic(x) if filter == "bicubic" else np.maximum(1 - x, 0)
    weights[places >= span.length] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    largest = weights.max()
    bits = sum(int(0.5 + largest * (2 << n)) < _WEIGHT_LIMIT for n in range(_MOST_BITS))
    whole = np.trunc(weights * (1 << bits) + np.copysign(0.5, weights)).astype(np.int32)
    places = np.minimum(places, span.length - 1)
    places = places + span.start if step == 1 else span.length - 1 - places
    kept = slice(span.kept.start - new.start, span.kept.stop - new.start)
    return _Taps(places[kept], whole[kept], bits)


def _compute_cubic(x: Array) -> Array:
    """This is Keys' kernel, with a = -0.5."""
    near, far = (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2
    return np.select([x < 1, x < 2], [near, far])


def _filter_rows(pixels: Array, taps: _Taps) -> Array:
    rows = pixels.reshape(len(pixels), -1)
    filtered = np.empty((len(taps.places), rows.shape[1]), np.uint8)
    step = max(1, _BAND_VALUES // (rows.shape[1] * taps.places.shape[1]))
    for band in (slice(top, top + step) for top in range(0, len(filtered), step)):
        read = rows[taps.places[band]].astype(np.int32)
        sums = np.einsum("ntv,nt->nv", read, taps.weights[band])
        sums += 1 << taps.bits - 1
        sums >>= taps.bits
        filtered[band] = sums.clip(0, 255, out=sums)
    return filtered.reshape(-1, *pixels.shape[1:])
