"""Resizes a picture as a library does, down to its rounding, since scores can show one level."""

import numpy as np
from PIL import Image

from ndserve.core.card import Filter, Rounding
from ndserve.core.source import Array
from ndserve.processing.pictures.decoding import Picture
from ndserve.processing.pictures.geometry import Layout
from ndserve.processing.pictures.resizing.opencv import resize_as_opencv
from ndserve.processing.pictures.resizing.pillow import resize_as_pillow
from ndserve.processing.pictures.resizing.torchvision import resize_as_torchvision

# torchvision widens a picture before it shortens it, which for one this thin takes much memory.
_THIN = 100


def resize(
    picture: Picture, layout: Layout, filter: Filter, *, gray: bool, rounding: Rounding = "nearest"
) -> Array:
    """Give upright RGB or gray, as [channels, height, width] from 0 to 255.

    Only the pixels that a crop keeps are made, since a thin picture would grow without bound.
    """
    is_thin = layout.down.length > _THIN * layout.across.length
    if gray and rounding == "ultralytics":
        # It takes a JPEG's own gray channel, where DL4J makes gray of the decoded colours.
        picture.stored.draft("L", None)
    if filter == "opencv":
        planes = resize_as_opencv(picture, layout, gray)
    elif rounding == "transformers" and filter != "fast" and not is_thin:
        planes = resize_as_torchvision(picture, layout, filter, gray)
    else:
        planes = resize_as_pillow(picture, layout, filter, gray)
    return np.broadcast_to(planes, (1 if gray else 3, *planes.shape[1:]))


def to_picture(planes: Array) -> Picture:
    """Make a picture of what `resize` gave in colour. Floats are the levels of 16-bit gray."""
    if planes.dtype.kind == "f":
        return Picture(Image.fromarray(np.rint(planes[0] * 257).astype(np.uint16)))
    return Picture(Image.fromarray(planes.transpose(1, 2, 0).astype(np.uint8)))
