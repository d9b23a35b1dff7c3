"""Turns a picture into the array that a network was trained on."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ndserve.core.card import FREE, Card, ImageSpec, PixelLimit, Shape, TensorSpec
from ndserve.core.errors import InputError, quoted
from ndserve.core.limits import Limits
from ndserve.core.source import Array
from ndserve.core.steps import Step
from ndserve.processing.pictures.geometry import Frame, Layout, lay_out, make_frame, stretch


class FramedRow(NamedTuple):
    row: Mapping[str, Array]
    frame: Frame


class PreparePicture(Step):
    """The step that the `[image]` section of model.toml describes."""

    takes = "file"
    independent_rows = True
    image: ImageSpec
    input: TensorSpec
    mask: TensorSpec | None
    limits: Limits

    def apply(self, value: bytes) -> FramedRow:
        [row], frame = prepare(value, self.image, self.limits)
        row = row if np.dtype(self.input.dtype).kind == "f" else np.rint(row)
        rows = {self.input.name: row.ravel() if len(self.input.shape) == 2 else row}
        if (mask := self.mask) and frame.input_size:
            sides = zip(mask.shape[-2:], frame.input_size[::-1], strict=False)
            rows[mask.name] = np.ones([own if x == FREE else x for x, own in sides], mask.dtype)
        return FramedRow(rows, frame)


def prepare(data: bytes, spec: ImageSpec, limits: Limits) -> tuple[Array, Frame]:
    """Make a batch of one picture, and tell where it lies in that array."""
    planes, layout, frame = _resize(data, spec, limits)
    across, down = layout
    order = slice(None, None, -1 if spec.channels == "bgr" else 1)
    scale = np.array(spec.scale, np.float32)[:, None, None]
    scaled = np.empty((len(planes), down.size, across.size), np.float32)
    if planes.shape != scaled.shape:
        colour = spec.padding if len(planes) == 3 else [round(sum(spec.padding) / 3)]
        scaled[:] = np.array(colour, np.float32)[order, None, None] * scale
    filled = scaled[:, down.filled, across.filled]
    filled[:] = planes[order]
    filled *= scale
    if any(spec.offset):
        scaled += np.array(spec.offset, np.float32)[:, None, None]
    arranged = scaled.transpose(1, 2, 0) if spec.channels_last else scaled
    return np.ascontiguousarray(arranged[None]), frame


def _resize(data: bytes, spec: ImageSpec, limits: Limits) -> tuple[Array, Layout, Frame]:
    # A server that never sees a picture starts sooner without Pillow.
    from ndserve.processing.pictures.decoding import open_picture
    from ndserve.processing.pictures.resizing import resize, to_picture

    with open_picture(data, limits, spec.background) as picture:
        size = picture.size
        if spec.first_resize:
            first = stretch(size, spec.first_resize[::-1])
            picture = to_picture(resize(picture, first, "opencv", gray=False))
        layout = lay_out(picture.size, spec)
        gray = spec.channels == "gray"
        planes = resize(picture, layout, spec.filter, gray=gray, rounding=spec.rounding)
    return planes, layout, make_frame(size, layout, spec)


def find_frame(card: Card, feeds: Mapping[str, Array]) -> Frame:
    """An image that was sent as an array fills the whole input."""
    spec, grid = card.main_spec, card.detector and card.detector.grid
    forms = feeds[spec.name].shape, *spec.forms
    shape: Shape | None = next((form for form in forms if len(form) == 4), None)
    channels_last = bool(grid and grid.channels_last)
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
