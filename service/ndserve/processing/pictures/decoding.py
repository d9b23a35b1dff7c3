"""Opens a picture within the limits, lays it on its background, and knows which way is up."""

import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from PIL import ExifTags, Image

from ndserve.core.card import Colour
from ndserve.core.errors import InputError, TooLarge, UnsupportedMedia
from ndserve.core.limits import Limits
from ndserve.core.signatures import detect_picture_format
from ndserve.core.source import Array
from ndserve.processing.pictures.readers import READERS

_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, struct.error)
# JPEG's own limit. Resizing a longer and thinner PNG would take far more memory than its pixels.
_LONGEST_SIDE = 65_535
# Large pictures whose pixels count more than once take turns. Together they then need no more
# memory than two of the largest PNGs.
_LARGE_PIXELS = 1 << 22
_HEAVY_TURN = threading.Lock()
# A file also lists its tiles, its alpha and its previews, so its sizes add up to several pictures.
_MOST_LAYERS = 8
_STRIP_PIXELS = 1 << 18
# Ink that differs from its ground by fewer levels of 255 than this shows a network nothing.
_FAINT = 16


class Picture:
    """Pixels as they are stored, and the turn that sets them upright."""

    def __init__(self, stored: Image.Image) -> None:
        self.stored = stored
        orientation = _read_orientation(stored)
        self.sideways = orientation in (5, 6, 7, 8)
        # The stored rows, and the stored columns, are to be read in these directions.
        self.row_step = -1 if orientation in (3, 4, 6, 7) else 1
        self.column_step = -1 if orientation in (2, 3, 7, 8) else 1
        # The size is the width and the height of the upright picture.
        self.size = (stored.height, stored.width) if self.sideways else stored.size

    def turn_upright(self, planes: Array) -> Array:
        """Turn [channels, rows, columns] that lie as the picture is stored."""
        flipped = planes[:, :: self.row_step, :: self.column_step]
        return flipped.swapaxes(1, 2) if self.sideways else flipped


@contextmanager
def open_picture(data: bytes, limits: Limits, background: Colour | None) -> Iterator[Picture]:
    """Pixels are decoded on first use, so damage met inside the block is reported too."""
    name = detect_picture_format(data)
    if name is None or name not in READERS:
        *others, last = READERS
        found = f"a picture in {name} format" if name else f"data that starts {data[:12]!r}"
        raise UnsupportedMedia(f"expected a {', '.join(others)} or {last}, got {found}")
    reader = READERS[name]
    try:
        is_large = _check_sizes(reader.list_sizes(data), name, limits) > _LARGE_PIXELS
        with _HEAVY_TURN if is_large else nullcontext():
            stored = reader.read(data)
            _check_sizes([stored.size], name, limits)
            picture = Picture(stored)
            picture.stored = stored = _flatten(stored, background)
            yield picture
            # The caller may go on holding `picture`, and the next in turn needs the memory.
            del picture.stored, stored
    except Image.DecompressionBombError as error:
        raise TooLarge(f"the picture is too large for the {name} decoder: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"the picture is damaged or truncated: {error}") from None


def _check_sizes(sizes: Iterable[tuple[int, int]], name: str, limits: Limits) -> int:
    """Give the pixels of the largest."""
    weight, largest, total = READERS[name].weight, 0, 0
    times = "twice" if weight == 2 else f"{weight} times"
    note = f", and in {name} format they count {times}" if weight > 1 else ""
    for width, height in sizes:
        largest, total = max(largest, width * height), total + width * height
        found = f"the picture has {width * height} pixels ({width} x {height})"
        if weight * largest > limits.max_pixels:
            raise limits.refuse("max_pixels", found + note)
        if weight * total > _MOST_LAYERS * limits.max_pixels:
            raise limits.refuse("max_pixels", f"the picture's parts have {total} pixels or more")
        if max(width, height) > _LONGEST_SIDE:
            raise TooLarge(f"{found}; no side may be longer than {_LONGEST_SIDE}")
    return largest


def _read_orientation(stored: Image.Image) -> object:
    """Only the EXIF tag counts, as in OpenCV; `getexif` would follow XMP as well."""
    if "orientation" in stored.info:
        return stored.info["orientation"]
    if stored.format == "PNG":
        # The tag may come after the pixels.
        stored.load()
    exif = Image.Exif()
    try:
        exif.load(stored.info.get("exif", b""))
        return exif.get(ExifTags.Base.Orientation)
    except (*_DAMAGE, TypeError):
        # Damaged tags do not spoil the pixels.
        return None


def _flatten(stored: Image.Image, background: Colour | None) -> Image.Image:
    """With no background, transparency is dropped, as the training libraries do."""
    if not stored.has_transparency_data:
        return stored
    if background is None:
        if not _has_contrast(stored, slice(0, 3)) and _has_contrast(stored, slice(3, 4)):
            raise InputError(
                "the picture is drawn only in its transparency, which is dropped, so the model "
                "would see one colour. Send an opaque picture, or set what lies under it in "
                'model.toml:\n[image]\nbackground = <"black", "white" or [r, g, b], as in training>'
            )
        # Pillow would warn of dropping it from a palette.
        stored.info.pop("transparency", None)
        return stored
    had_drawing = _has_contrast(stored, slice(0, 4))
    # A second copy of a large picture would double its memory.
    flat = stored if stored.mode == "RGBA" else Image.new("RGBA", stored.size)
    is_changed = False
    for top, strip in _cut_rgba_strips(stored):
        is_changed |= strip.getchannel("A").getextrema() != (255, 255)
        ground = Image.new("RGBA", strip.size, (*background, 255))
        flat.paste(Image.alpha_composite(ground, strip), (0, top))
    if is_changed and had_drawing and not _has_contrast(flat, slice(0, 3)):
        raise InputError(
            f"nothing of the picture shows on the model's [image] background, {list(background)}; "
            "draw it in another colour, or send it on a ground of its own"
        )
    return flat


def _has_contrast(picture: Image.Image, bands: slice) -> bool:
    """A photo shows it in its first strip, and so costs little."""
    least, most = np.full(4, 255), np.zeros(4)
    for _, strip in _cut_rgba_strips(picture):
        lows, highs = np.transpose(strip.getextrema())
        least, most = np.minimum(least, lows), np.maximum(most, highs)
        if ((most - least)[bands] >= _FAINT).any():
            return True
    return False


def _cut_rgba_strips(picture: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Yield each strip's first row, and its pixels as RGBA."""
    for top, strip in cut_strips(picture, _STRIP_PIXELS):
        rgba = convert_strip(strip, "RGBA")
        if strip.mode.startswith("I"):
            # The transparent level is one of 16 bits, so it is looked for in the unscaled strip.
            rgba.putalpha(Image.fromarray(np.asarray(strip) != picture.info["transparency"]))
        yield top, rgba


def cut_strips(picture: Image.Image, pixels: int) -> Iterator[tuple[int, Image.Image]]:
    """Yield each strip's first row, and the strip, which has about this many pixels.

    Converting a large picture in strips makes no second copy of it.
    """
    rows = max(1, pixels // picture.width)
    for top in range(0, picture.height, rows):
        yield top, picture.crop((0, top, picture.width, min(top + rows, picture.height)))


def convert_strip(strip: Image.Image, mode: str) -> Image.Image:
    if strip.mode.startswith("I"):
        # Pillow would clip 16-bit gray to 255 and not scale it.
        strip = Image.fromarray(np.rint(np.asarray(strip) / 257).astype(np.uint8))
    return strip.convert(mode)
