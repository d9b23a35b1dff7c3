"""Opens a picture within the limits, lays it on its background, and knows which way is up."""

import io
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ndserve.core.card import Colour
from ndserve.core.errors import InputError, TooLarge, UnsupportedMedia
from ndserve.core.limits import Limits
from ndserve.core.signatures import detect_picture_format
from ndserve.core.source import Array

# `Image.open` would try other formats too, and add Pillow's own, global limit on pixels.
_READERS: dict[str, Callable[[io.BytesIO], Image.Image]] = {
    "JPEG": JpegImageFile,
    "PNG": PngImageFile,
    "WebP": WebPImageFile,
    "BMP": BmpImageFile,
}
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, struct.error)
# JPEG's own limit. Resizing a longer and thinner PNG would take far more memory than its pixels.
_LONGEST_SIDE = 65_535
# Pillow holds four copies of a WebP as it decodes. So its pixels count twice, and large ones take
# turns: together they then need no more memory than two of the largest PNGs.
_WEBP_WEIGHT = 2
_LARGE_WEBP_PIXELS = 1 << 22
_LARGE_WEBP_TURN = threading.Lock()
# Pillow unpacks a run-length BMP in Python, at worst a pixel at a time.
_RUN_LENGTH_CODES = (1, 2)
_LARGEST_RUN_LENGTH = 1 << 22
_PNG_SIGNATURE_BYTES = 8
_IGNORED_CHUNKS = (b"iCCP", b"iTXt", b"tEXt", b"zTXt")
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
    if name is None or name not in _READERS:
        found = f"a picture in {name} format" if name else f"data that starts {data[:12]!r}"
        raise UnsupportedMedia(f"expected a JPEG, PNG, WebP or BMP, got {found}")
    try:
        large_webp = name == "WebP" and _count_webp_pixels(data, limits) > _LARGE_WEBP_PIXELS
        with _LARGE_WEBP_TURN if large_webp else nullcontext():
            stored = _READERS[name](io.BytesIO(_drop_metadata(data) if name == "PNG" else data))
            _check_size(*stored.size, limits)
            if stored.info.get("compression") in _RUN_LENGTH_CODES:
                _check_run_length(stored, data)
            picture = Picture(stored)
            picture.stored = stored = _flatten(stored, background)
            yield picture
            # The caller may go on holding `picture`, and the next WebP needs the memory.
            del picture.stored, stored
    except Image.DecompressionBombError as error:
        raise TooLarge(f"the picture is too large for the {name} decoder: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"the picture is damaged or truncated: {error}") from None


def _drop_metadata(png: bytes) -> bytes:
    """Pillow refuses a large profile or text, and takes some texts for settings of its own."""
    kept, start, at = [], 0, _PNG_SIGNATURE_BYTES
    while at + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, at)
        # A chunk is its length, its kind, its data and a checksum.
        end = at + length + 12
        if kind in _IGNORED_CHUNKS:
            kept.append(png[start:at])
            start = end
        elif kind == b"IEND" or not kind.isalpha():
            break
        at = end
    return b"".join([*filter(None, kept), png[start:]])


def _check_size(width: int, height: int, limits: Limits) -> None:
    found = f"the picture has {width * height} pixels ({width} x {height})"
    if width * height > limits.max_pixels:
        raise limits.refuse("max_pixels", found)
    if max(width, height) > _LONGEST_SIDE:
        raise TooLarge(f"{found}; no side may be longer than {_LONGEST_SIDE}")


def _count_webp_pixels(data: bytes, limits: Limits) -> int:
    """Opening a WebP already allocates its canvas, so the size is read here (RFC 9649)."""
    kind = data[12:16]
    if kind == b"VP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    elif kind == b"VP8L":
        [bits] = struct.unpack_from("<I", data, 21)
        width, height = ((bits >> shift & 0x3FFF) + 1 for shift in (0, 14))
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    if _WEBP_WEIGHT * width * height > limits.max_pixels:
        found = f"the picture has {width * height} pixels ({width} x {height})"
        raise limits.refuse("max_pixels", f"{found}, and those of a WebP count twice")
    return width * height


def _check_run_length(stored: Image.Image, data: bytes) -> None:
    if max(stored.width * stored.height, len(data)) > _LARGEST_RUN_LENGTH:
        raise TooLarge(
            f"a run-length BMP may have {_LARGEST_RUN_LENGTH} pixels and as many bytes, and this "
            f"is {stored.width} x {stored.height} in {len(data)} bytes; send it as a PNG"
        )


def _read_orientation(stored: Image.Image) -> object:
    """Only the EXIF tag counts, as in OpenCV; `getexif` would follow XMP as well."""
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
