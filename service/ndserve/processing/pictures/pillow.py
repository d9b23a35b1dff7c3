"""Pillow's bilinear resize, which averages all the pixels that a new one covers."""

import numpy as np
from PIL import Image

from ndserve.core.source import Array
from ndserve.processing.pictures.decoding import Picture
from ndserve.processing.pictures.strips import convert_strip, cut_strips

# A JPEG is decoded at 1/2, 1/4 or 1/8 size only while that is still this many times too large.
_DRAFT_MARGIN = 3
_STRIP_PIXELS = 1 << 20
_BILINEAR = Image.Resampling.BILINEAR


def resized(picture: Picture, width: int, height: int, gray: bool, draft: bool) -> Array:
    """Upright RGB or gray, as [channels, height, width]. Turning it last saves a full-size copy."""
    if picture.sideways:
        width, height = height, width
    stored = picture.stored
    reduced = stored.draft(None, (_DRAFT_MARGIN * width, _DRAFT_MARGIN * height)) if draft else None
    _, _, right, bottom = reduced[1] if reduced else (0, 0, *stored.size)
    mode = "L" if gray else "RGB"
    if stored.mode != mode:
        stored, right = _narrowed(stored, mode, width, right), width
    small = stored.resize((width, height), _BILINEAR, (0, 0, right, bottom))
    return picture.upright(np.atleast_3d(np.asarray(small)).transpose(2, 0, 1))


def _narrowed(stored: Image.Image, mode: str, width: int, right: float) -> Image.Image:
    """The filter works across and then down, so strips can be converted and narrowed one by one."""
    narrow = Image.new(mode, (width, stored.height))
    for top, strip in cut_strips(stored, _STRIP_PIXELS):
        size, box = (width, strip.height), (0, 0, right, strip.height)
        narrow.paste(convert_strip(strip, mode).resize(size, _BILINEAR, box), (0, top))
    return narrow
