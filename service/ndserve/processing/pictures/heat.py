"""Lays an explanation's heat over the picture that it is about."""

import io

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from PIL.PngImagePlugin import PngInfo

from ndserve.core.card import Colour
from ndserve.core.limits import Limits
from ndserve.core.source import Array
from ndserve.processing.pictures import pillow
from ndserve.processing.pictures.decoding import opened
from ndserve.processing.pictures.preparation import Frame

# Gradients are speckled. This is the blur's radius, as a part of the input's longer side.
_BLUR = 1 / 64
# The picture is gray and no brighter than this, so that all colour is heat.
_BACKDROP = 150
_COLD, _WARM, _HOT = (90, 0, 160), (240, 40, 20), (255, 250, 120)
_OPACITY = [round(240 * min(1, (level / 170) ** 0.8)) for level in range(256)]


def over_picture(
    picture: bytes, frame: Frame, heat: Array, limits: Limits, background: Colour | None = None
) -> bytes:
    """A PNG of the upright picture at its own size. `heat` covers the network's whole input."""
    with opened(picture, limits, background) as source:
        [gray] = pillow.resized(source, *source.size, gray=True, draft=False)
    return _overlay(Image.fromarray(gray), frame, heat)


def over_array(planes: Array, heat: Array) -> bytes:
    """The same for [channels, height, width] in any units."""
    with np.errstate(all="ignore"):
        gray = planes.mean(axis=0, dtype=np.float32)
        return _overlay(_to_gray_levels(gray - gray.min()), Frame(*gray.shape[::-1]), heat)


def window(frame: Frame, height: int, width: int) -> tuple[slice, slice]:
    """The rows and columns of an input that the picture fills."""
    rows = slice(round(frame.top * height), round(frame.bottom * height))
    return rows, slice(round(frame.left * width), round(frame.right * width))


def _overlay(gray: Image.Image, frame: Frame, heat: Array) -> bytes:
    blurred = _to_gray_levels(heat[window(frame, *heat.shape)]).filter(
        ImageFilter.GaussianBlur(_BLUR * max(heat.shape))
    )
    levels = _to_gray_levels(np.asarray(blurred)).resize(gray.size, Image.Resampling.BILINEAR)
    canvas = gray.point(lambda level: level * _BACKDROP // 255).convert("RGB")
    canvas.paste(ImageOps.colorize(levels, _COLD, _HOT, _WARM), mask=levels.point(_OPACITY))
    # `ndserve explain` replaces only a PNG that has this mark.
    mark = PngInfo()
    mark.add_text("Software", "ndserve")
    canvas.save(file := io.BytesIO(), "PNG", compress_level=1, pnginfo=mark)
    return file.getvalue()


def _to_gray_levels(values: Array) -> Image.Image:
    """From 0 to the highest value."""
    values = np.nan_to_num(values, posinf=0).clip(0)
    return Image.fromarray(np.rint(values / (values.max() or 1) * 255).astype(np.uint8))
