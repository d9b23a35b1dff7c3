"""Takes a picture in strips, so that converting a large one makes no second copy of it."""

from collections.abc import Iterator

import numpy as np
from PIL import Image


def cut_strips(picture: Image.Image, pixels: int) -> Iterator[tuple[int, Image.Image]]:
    """Each strip's first row, and the strip, which has about this many pixels."""
    rows = max(1, pixels // picture.width)
    for top in range(0, picture.height, rows):
        yield top, picture.crop((0, top, picture.width, min(top + rows, picture.height)))


def convert_strip(strip: Image.Image, mode: str) -> Image.Image:
    if strip.mode.startswith("I"):
        # Pillow would clip 16-bit gray to 255 and not scale it.
        strip = Image.fromarray(np.rint(np.asarray(strip) / 257).astype(np.uint8))
    return strip.convert(mode)
