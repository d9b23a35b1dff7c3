"""Turns a picture into the array that a network was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ndserve.core.card import Card, ImageSpec, PixelLimit, Shape, TensorSpec
from ndserve.core.errors import InputError, quoted
from ndserve.core.limits import Limits
from ndserve.core.source import Array
from ndserve.core.steps import Step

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
        """Convert rows of x1, y1, x2, y2 from fractions of the input to pixels of the picture."""
        origin = np.tile([self.left, self.top], 2)
        extent = np.tile([self.right - self.left, self.bottom - self.top], 2)
        size = np.tile([self.width, self.height], 2)
        pixels: Array = np.clip((boxes - origin) / extent, 0, 1) * size
        return pixels

    def crop(self, pixels: Array) -> Array:
        """Give a view of the rows and columns of an input that the picture fills."""
        height, width = pixels.shape[:2]
        rows = slice(round(self.top * height), round(self.bottom * height))
        return pixels[rows, round(self.left * width) : round(self.right * width)]


class FramedRow(NamedTuple):
    row: Array
    frame: Frame


class PreparePicture(Step):
    """The step that the `[image]` section of model.toml describes."""

    takes = "file"
    independent_rows = True
    image: ImageSpec
    input: TensorSpec
    limits: Limits

    def apply(self, value: bytes) -> FramedRow:
        [row], frame = prepare(value, self.image, self.limits)
        row = row if np.dtype(self.input.dtype).kind == "f" else np.rint(row)
        return FramedRow(row.ravel() if len(self.input.shape) == 2 else row, frame)


def prepare(data: bytes, spec: ImageSpec, limits: Limits) -> tuple[Array, Frame]:
    """Make a batch of one picture, and tell where it lies in that array."""
    planes, frame = _resize(data, spec, limits)
    scaled = (planes[::-1] if spec.channels == "bgr" else planes).astype(np.float32, order="C")
    scaled *= np.array(spec.scale, np.float32)[:, None, None]
    if any(spec.offset):
        scaled += np.array(spec.offset, np.float32)[:, None, None]
    arranged = scaled.transpose(1, 2, 0) if spec.channels_last else scaled
    return np.ascontiguousarray(arranged[None]), frame


def _resize(data: bytes, spec: ImageSpec, limits: Limits) -> tuple[Array, Frame]:
    # A server that never sees a picture starts sooner without Pillow.
    from ndserve.processing.pictures.decoding import open_picture
    from ndserve.processing.pictures.resizing import resize_as_opencv, resize_as_pillow

    whole = width, height = spec.width, spec.height
    gray = spec.channels == "gray"
    with open_picture(data, limits, spec.background) as picture:
        if spec.resize == "letterbox":
            ratio = min(width / picture.size[0], height / picture.size[1])
            width, height = (max(1, round(side * ratio)) for side in picture.size)
        if spec.filter == "opencv":
            planes = resize_as_opencv(picture, width, height, gray)
        else:
            planes = resize_as_pillow(picture, width, height, gray, draft=spec.filter == "fast")
    if (width, height) == whole:
        return planes, Frame(*picture.size)
    left, top = (spec.width - width) // 2, (spec.height - height) // 2
    fitted = np.full((len(planes), spec.height, spec.width), _LETTERBOX_GRAY, planes.dtype)
    fitted[:, top : top + height, left : left + width] = planes
    corners = np.divide([left, top, left + width, top + height], whole * 2)
    return fitted, Frame(*picture.size, *corners.tolist())


def find_frame(card: Card, feeds: Mapping[str, Array], channels_last: bool) -> Frame:
    """An image that was sent as an array fills the whole input. `channels_last` breaks a tie."""
    spec = card.signature.inputs[0]
    forms = feeds[spec.name].shape, *spec.forms
    shape: Shape | None = next((form for form in forms if len(form) == 4), None)
    if card.image:
        shape, channels_last = shape or card.image.shape, card.image.channels_last
    elif shape and (shape[1] in (1, 3)) != (shape[3] in (1, 3)):
        channels_last = shape[3] in (1, 3)
    if shape is None:
        raise InputError("the input is not an image, so boxes have no pixels; set [image]")
    height, width = shape[1:3] if channels_last else shape[2:]
    return Frame(width, height)


def refuse_raw_pixels(limit: PixelLimit, feeds: Mapping[str, Array]) -> None:
    """The check goes by a row's values and not by their type, since callers cast pixels."""
    array = feeds[limit.input]
    # On a small array, `argmax` takes a third of the time of `max`.
    if not array.size or array.item(array.argmax()) <= limit.most:
        return
    for number, row in enumerate(array):
        if limit.most < row.max() <= 255 and row.min() >= 0 and (np.rint(row) == row).all():
            raise InputError(
                f"input {quoted(limit.input)} has whole numbers up to {row.max():g} in row "
                f"{number}, which are pixels that have not been scaled. {limit.advice}"
            )
