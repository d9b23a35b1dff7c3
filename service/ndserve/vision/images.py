"""Turns a picture into the array that a network was trained on."""

import io
import struct
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from ndserve.card import ImageSpec
from ndserve.errors import InputError, TooLarge, UnsupportedMedia
from ndserve.limits import Limits
from ndserve.source import Array

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_LETTERBOX_GRAY = 128
# JPEG's own limit. Resizing a longer and thinner PNG would take far more memory than its pixels.
_LONGEST_SIDE = 65_535
# A JPEG is decoded at 1/2, 1/4 or 1/8 size only while that is still this many times too large.
_DRAFT_MARGIN = 3
_STRIP_PIXELS = 1 << 20
_BILINEAR = Image.Resampling.BILINEAR
# By EXIF orientation. From 5 up, width and height change places.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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


def is_picture(data: bytes) -> bool:
    return data.startswith((_JPEG, _PNG))


def prepare(data: bytes, spec: ImageSpec, limits: Limits) -> tuple[Array, Frame]:
    """A batch of one picture, and where it lies in that array."""
    try:
        fitted, frame = _fitted(_opened(data, limits), spec)
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise InputError(f"the picture is damaged or truncated: {error}") from None
    pixels = np.asarray(fitted, np.float32).reshape(spec.height, spec.width, -1)
    if spec.channels == "bgr":
        pixels = pixels[..., ::-1]
    scaled = pixels * np.array(spec.scale, np.float32) + np.array(spec.offset, np.float32)
    arranged = scaled if spec.channels_last else scaled.transpose(2, 0, 1)
    return np.ascontiguousarray(arranged[None]), frame


def _opened(data: bytes, limits: Limits) -> Image.Image:
    """Only the header is read. `Image.open` would add Pillow's own, global limit on pixels."""
    if not is_picture(data):
        raise UnsupportedMedia(f"expected a JPEG or PNG, got data that starts {data[:12]!r}")
    picture = (JpegImageFile if data.startswith(_JPEG) else PngImageFile)(io.BytesIO(data))
    width, height = picture.size
    found = f"the picture has {width * height} pixels ({width} x {height})"
    if width * height > limits.max_pixels:
        raise limits.exceeded("max_pixels", found)
    if max(width, height) > _LONGEST_SIDE:
        raise TooLarge(f"{found}; no side may be longer than {_LONGEST_SIDE}")
    return picture


def _fitted(picture: Image.Image, spec: ImageSpec) -> tuple[Image.Image, Frame]:
    """It is resized before it is turned upright, which saves a full-size copy."""
    orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    order = -1 if orientation in (5, 6, 7, 8) else 1
    upright, whole = picture.size[::order], (spec.width, spec.height)
    width, height = whole
    if spec.resize == "letterbox":
        ratio = min(width / upright[0], height / upright[1])
        width, height = (max(1, round(side * ratio)) for side in upright)
    mode = "L" if spec.channels == "gray" else "RGB"
    resized = _resized(picture, mode, *(width, height)[::order])
    if orientation in _TURNS:
        resized = resized.transpose(_TURNS[orientation])
    if resized.size == whole:
        return resized, Frame(*upright)
    left, top = (spec.width - width) // 2, (spec.height - height) // 2
    fitted = Image.new(mode, whole, (_LETTERBOX_GRAY,) * len(spec.scale))
    fitted.paste(resized, (left, top))
    corners = np.divide([left, top, left + width, top + height], whole * 2)
    return fitted, Frame(*upright, *corners.tolist())


def _resized(picture: Image.Image, mode: str, width: int, height: int) -> Image.Image:
    draft = picture.draft(None, (_DRAFT_MARGIN * width, _DRAFT_MARGIN * height))
    _, _, right, bottom = draft[1] if draft else (0, 0, *picture.size)
    if picture.mode == mode:
        return picture.resize((width, height), _BILINEAR, (0, 0, right, bottom))
    # The filter works across and then down, so strips can be converted and narrowed one by one.
    narrow = Image.new(mode, (width, picture.height))
    rows = _STRIP_PIXELS // picture.width
    for top in range(0, picture.height, rows):
        strip = picture.crop((0, top, picture.width, min(top + rows, picture.height)))
        box = (0, 0, right, strip.height)
        narrow.paste(
            _converted(strip, mode).resize((width, strip.height), _BILINEAR, box), (0, top)
        )
    return narrow.resize((width, height), _BILINEAR, (0, 0, width, bottom))


def _converted(picture: Image.Image, mode: str) -> Image.Image:
    if picture.mode.startswith("I"):
        # Pillow would clip 16-bit grey to 255 and not scale it.
        picture = Image.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
    return picture.convert(mode)
