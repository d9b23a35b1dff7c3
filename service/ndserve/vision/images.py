"""Turns a picture into the array that a network was trained on."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ndserve.card import ImageSpec
from ndserve.errors import InputError, TooLarge, UnsupportedMedia
from ndserve.source import Array

MOST_PIXELS = 80_000_000

_FORMATS = ("JPEG", "PNG")
_MAGIC = (b"\xff\xd8\xff", b"\x89PNG")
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


def is_picture(data: bytes) -> bool:
    return data.startswith(_MAGIC)


def prepare(data: bytes, spec: ImageSpec) -> tuple[Array, Frame]:
    """A batch of one picture, and where it lies in that array."""
    picture = _upright(data, "L" if spec.channels == "gray" else "RGB")
    size, frame = (spec.width, spec.height), Frame(*picture.size)
    if spec.resize == "letterbox":
        ratio = min(spec.width / picture.width, spec.height / picture.height)
        width, height = (max(1, round(side * ratio)) for side in picture.size)
        left, top = (spec.width - width) // 2, (spec.height - height) // 2
        fitted = Image.new(picture.mode, size, (_LETTERBOX_GRAY,) * len(spec.scale))
        fitted.paste(picture.resize((width, height), Image.Resampling.BILINEAR), (left, top))
        corners = np.divide([left, top, left + width, top + height], size * 2)
        frame = Frame(*picture.size, *corners.tolist())
    else:
        fitted = picture.resize(size, Image.Resampling.BILINEAR)
    pixels = np.asarray(fitted, np.float32).reshape(spec.height, spec.width, -1)
    if spec.channels == "bgr":
        pixels = pixels[..., ::-1]
    scaled = pixels * np.array(spec.scale, np.float32) + np.array(spec.offset, np.float32)
    arranged = scaled if spec.channels_last else scaled.transpose(2, 0, 1)
    return np.ascontiguousarray(arranged[None]), frame


def _upright(data: bytes, mode: str) -> Image.Image:
    try:
        picture: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if picture.width * picture.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        picture = ImageOps.exif_transpose(picture)
        if picture.mode.startswith("I"):
            # Pillow would clip 16-bit grey to 255 and not scale it.
            picture = Image.fromarray(np.rint(np.asarray(picture) / 257).astype(np.uint8))
        return picture.convert(mode)
    except Image.DecompressionBombError:
        raise TooLarge(f"the picture is over the limit of {MOST_PIXELS} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        if isinstance(error, UnidentifiedImageError) and not is_picture(data):
            raise UnsupportedMedia(
                f"expected a JPEG or PNG, got data that starts {data[:12]!r}"
            ) from None
        problem = "its header is unreadable" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"the picture is damaged or truncated: {problem}") from None
