"""The formats that are read: how each is opened, and what its pixels cost."""

import io
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple

from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ndserve.core.errors import TooLarge
from ndserve.processing.pictures.heif_sizes import Size, list_heif_sizes
from ndserve.processing.pictures.tiff import list_tiff_sizes, read_tiff

# Pillow unpacks a run-length BMP in Python, at worst a pixel at a time.
_RUN_LENGTH_CODES = (1, 2)
_LARGEST_RUN_LENGTH = 1 << 22
_PNG_SIGNATURE_BYTES = 8
_IGNORED_CHUNKS = (b"iCCP", b"iTXt", b"tEXt", b"zTXt")
# A frame's offset and its size have 16 bits each.
_GIF_REACH = 1 << 17
# pillow-heif decodes as many tiles of a HEIC at once.
_AVIF_THREADS = 4


class Reader(NamedTuple):
    # It may give the picture's EXIF orientation in `info["orientation"]`.
    read: Callable[[bytes], Image.Image]
    # Where `read` already allocates, this first gives every size that it would decode.
    list_sizes: Callable[[bytes], Iterable[Size]] = lambda _: ()
    # A pixel counts this many times: once for about each 8 bytes that decoding it can take.
    weight: int = 1


def _read_png(png: bytes) -> Image.Image:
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
    return PngImageFile(io.BytesIO(b"".join([*filter(None, kept), png[start:]])))


def _list_webp_sizes(data: bytes) -> list[Size]:
    """The header is one of three kinds (RFC 9649)."""
    kind = data[12:16]
    if kind == b"VP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    elif kind == b"VP8L":
        [bits] = struct.unpack_from("<I", data, 21)
        width, height = ((bits >> shift & 0x3FFF) + 1 for shift in (0, 14))
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    return [(width, height)]


def _read_bmp(data: bytes) -> Image.Image:
    file = BmpImageFile(io.BytesIO(data))
    is_large = max(file.width * file.height, len(data)) > _LARGEST_RUN_LENGTH
    if is_large and file.info.get("compression") in _RUN_LENGTH_CODES:
        raise TooLarge(
            f"a run-length BMP may have {_LARGEST_RUN_LENGTH} pixels and as many bytes, and this "
            f"is {file.width} x {file.height} in {len(data)} bytes; send it as a PNG"
        )
    return file


class _GifFile(GifImageFile):
    # On opening, Pillow would allocate what replaces the first frame in an animation.
    disposal_method = property(lambda _: 0, lambda *_: None)

    def _seek(self, frame: int, update_image: bool = True) -> None:
        """Grow the screen to hold the frame, where Pillow would apply its own limit on pixels."""
        (width, height), self._size = self.size, (_GIF_REACH, _GIF_REACH)
        super()._seek(frame, update_image)
        _, _, right, bottom = self.dispose_extent or (0, 0, 0, 0)
        self._size = max(width, right), max(height, bottom)


def _read_gif(data: bytes) -> Image.Image:
    file = _GifFile(io.BytesIO(data))
    if file.mode == "L":
        # Pillow would colour a frame that has its own gray palette with the file's.
        file.palette = None
    return file


def _read_avif(data: bytes) -> Image.Image:
    """Pillow's plugin would take a thread for each core, unless its global setting were changed."""
    from PIL._avif import AvifDecoder

    # Under this brand an animation gives its primary image, whose size has been checked.
    still = data if data[8:12] == b"avif" else data[:8] + b"avif" + data[12:]
    try:
        decoder = AvifDecoder(still, "auto", _AVIF_THREADS)
        size, _, mode, _, _, orientation, _ = decoder.get_info()
        pixels, *_ = decoder.get_frame(0)
        if decoder.get_info()[0] != size:
            raise ValueError("its grid is not of the size in its header")
    except RuntimeError as error:
        raise ValueError(error) from None
    # The decoder holds a copy of its own.
    del decoder
    stored = Image.frombytes(mode, size, pixels)
    stored.info["orientation"] = orientation
    return stored


def _read_heic(data: bytes) -> Image.Image:
    """libheif turns the pixels upright, and the EXIF tag only repeats that turn."""
    # Its libraries are large, and most servers never see a HEIC.
    from pillow_heif import open_heif

    try:
        file = open_heif(data, remove_stride=False, hdr_to_16bit=False)
        if not len(file):
            raise ValueError("it holds no picture")
        image = file[file.primary_index]
        pixels = image.data
    except RuntimeError as error:
        raise ValueError(error) from None
    if not image.mode.startswith("I"):
        # A small "a" stands for premultiplied alpha, which is undone here.
        mode = image.mode.upper()
        return Image.frombytes(mode, image.size, pixels, "raw", image.mode, image.stride)
    scale = 65_535 / (2 ** int(image.mode.removeprefix("I;")) - 1)
    deep = Image.frombuffer("I;16", image.size, pixels, "raw", "I;16", image.stride, 1)
    return deep.point(lambda level: level * scale + 0.5)


# `Image.open` would try other formats too, and add Pillow's own, global limit on pixels.
READERS = {
    "JPEG": Reader(lambda data: JpegImageFile(io.BytesIO(data))),
    "PNG": Reader(_read_png),
    "WebP": Reader(lambda data: WebPImageFile(io.BytesIO(data)), _list_webp_sizes, weight=2),
    "HEIC": Reader(_read_heic, list_heif_sizes, weight=2),
    "AVIF": Reader(_read_avif, list_heif_sizes, weight=2),
    "TIFF": Reader(read_tiff, list_tiff_sizes, weight=2),
    "GIF": Reader(_read_gif),
    "BMP": Reader(_read_bmp),
}
