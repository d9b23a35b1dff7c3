"""Turns a picture into the array that a network was trained on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ndserve.core.card import ImageSpec
from ndserve.core.limits import Limits
from ndserve.core.source import Array

if TYPE_CHECKING:
    from ndserve.processing.pictures.decoding import Picture

_LETTERBOX_GRAY = 128


@dataclass(frozen=True)
class Frame:
    """A picture's size, and the part of the network's input that it fills, as fractions."""

    width: float
    height: float
    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    def to_pixels(self, boxes: Array) -> Array:
        """Rows of x1, y1, x2, y2, from fractions of the input to pixels of the picture."""
        origin = np.tile([self.left, self.top], 2)
        extent = np.tile([self.right - self.left, self.bottom - self.top], 2)
        pixels: Array = np.clip((boxes - origin) / extent, 0, 1) * np.tile(
            [self.width, self.height], 2
        )
        return pixels


def prepare(data: bytes, spec: ImageSpec, limits: Limits) -> tuple[Array, Frame]:
    """A batch of one picture, and where it lies in that array."""
    # A server that never sees a picture starts sooner without Pillow.
    from ndserve.processing.pictures.decoding import opened

    with opened(data, limits, spec.background) as picture:
        planes, frame = _fitted(picture, spec)
    scaled = (planes[::-1] if spec.channels == "bgr" else planes).astype(np.float32, order="C")
    scaled *= np.array(spec.scale, np.float32)[:, None, None]
    if any(spec.offset):
        scaled += np.array(spec.offset, np.float32)[:, None, None]
    arranged = scaled.transpose(1, 2, 0) if spec.channels_last else scaled
    return np.ascontiguousarray(arranged[None]), frame


def _fitted(picture: "Picture", spec: ImageSpec) -> tuple[Array, Frame]:
    from ndserve.processing.pictures import opencv, pillow

    whole = width, height = spec.width, spec.height
    if spec.resize == "letterbox":
        ratio = min(width / picture.size[0], height / picture.size[1])
        width, height = (max(1, round(side * ratio)) for side in picture.size)
    gray = spec.channels == "gray"
    if spec.filter == "opencv":
        planes = opencv.resized(picture, width, height, gray)
    else:
        planes = pillow.resized(picture, width, height, gray, draft=spec.filter == "fast")
    if (width, height) == whole:
        return planes, Frame(*picture.size)
    left, top = (spec.width - width) // 2, (spec.height - height) // 2
    fitted = np.full((len(planes), spec.height, spec.width), _LETTERBOX_GRAY, planes.dtype)
    fitted[:, top : top + height, left : left + width] = planes
    corners = np.divide([left, top, left + width, top + height], whole * 2)
    return fitted, Frame(*picture.size, *corners.tolist())
