"""Reads a TIFF's first page through libtiff, and refuses those that Pillow would get wrong."""

import ctypes
import io
import struct
import threading
from contextlib import suppress

from PIL import Image, ImageFile, _imaging
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import COMPRESSION_INFO, MAX_SAMPLESPERPIXEL, TiffImageFile

from ndserve.core.errors import UnsupportedMedia

_RAW, _PACKBITS = 1, 32773
# These are fax in three kinds, LZW, JPEG, Deflate under two numbers, LZMA and Zstandard.
_COMPRESSIONS = (_RAW, _PACKBITS, 2, 3, 4, 5, 7, 8, 32946, 34925, 50000)
_WHITE_IS_ZERO, _RGB, _CMYK, _YCBCR = 0, 2, 5, 6
_TILE_TAGS = (Tag.TileWidth, Tag.TileLength)
_BYTE_TYPES = (1, 2, 7)
_MOST_VALUES = 1 << 20
_PLAIN_MODES = {"La": "LA", "PA": "RGBA"}


class _TiffFile(TiffImageFile):
    def _setup(self) -> None:
        tags = self.tag_v2
        if oddity := self._find_oddity():
            raise _refuse(oddity)
        # `Picture` turns the pixels once they are small, where Pillow would copy them all.
        self.info["orientation"] = tags.pop(Tag.Orientation, None)
        # Pillow's own reader of raw pixels mixes up 16-bit planes, and leaves missing strips black.
        # This sends them to libtiff, which takes the true compression from the file.
        if tags.get(Tag.Compression, _RAW) == _RAW:
            tags[Tag.Compression] = _PACKBITS
        try:
            super()._setup()
        except SyntaxError:
            raise _refuse(
                f"samples of {tags.get(Tag.BitsPerSample, (1,))[:8]} bits in photometric "
                f"interpretation {tags[Tag.PhotometricInterpretation]}"
            ) from None

    def _find_oddity(self) -> str | None:
        tags = self.tag_v2
        if Tag.PhotometricInterpretation not in tags:
            raise ValueError("it lacks the tag PhotometricInterpretation")
        colours, samples = tags[Tag.PhotometricInterpretation], tags.get(Tag.SamplesPerPixel, 1)
        if (compression := tags.get(Tag.Compression, _RAW)) not in _COMPRESSIONS:
            return f"compression {compression} ({COMPRESSION_INFO.get(compression, 'unknown')})"
        if tags.get(Tag.NewSubfileType, 0) & 1:
            return "a preview as its first page, as a camera's raw file has"
        if {*tags.get(Tag.SampleFormat, ())} - {1} or 32 in tags.get(Tag.BitsPerSample, ()):
            return "signed, floating-point or 32-bit samples, which have no set black and white"
        if samples > MAX_SAMPLESPERPIXEL:
            return f"{samples} samples for each pixel"
        is_planar = samples > 1 and tags.get(Tag.PlanarConfiguration) == 2
        if is_planar and (colours, samples) not in ((_RGB, 3), (_RGB, 4), (_CMYK, 4), (_YCBCR, 3)):
            return "separate planes that are not those of RGB, RGBA, CMYK or YCbCr"
        return None

    def load_prepare(self) -> None:
        """Skip Pillow's own, global limit on pixels."""
        ImageFile.ImageFile.load_prepare(self)

    def load_end(self) -> None:
        """Leave the pixels as they are stored."""


def _refuse(oddity: str) -> UnsupportedMedia:
    return UnsupportedMedia(f"cannot read a TIFF with {oddity}; send it as a PNG")


def list_tiff_sizes(data: bytes) -> list[tuple[int, int]]:
    """A tile is decoded whole, and may be larger than the picture."""
    listed = _list_tags(data)
    file = _TiffFile(io.BytesIO(data))
    # Of a tag that comes twice, libtiff takes the first and Pillow the last.
    if any(listed.count(tag) != isinstance(file.tag_v2.get(tag), int) for tag in _TILE_TAGS):
        raise ValueError("the size of its tiles is unclear")
    width, height = (file.tag_v2.get(tag, 1) for tag in _TILE_TAGS)
    return [file.size, (width or file.width, height or file.height)]


def _list_tags(data: bytes) -> list[int]:
    if data.startswith(b"MM\0+"):
        raise _refuse("64-bit offsets in big-endian order")
    order = "<" if data.startswith(b"II") else ">"
    header, count, entry = ("8xQ", "Q", "HHQ8x") if data[2:3] == b"+" else ("4xI", "H", "HHI4x")
    [start] = struct.unpack_from(order + header, data)
    [length] = struct.unpack_from(order + count, data, min(start, len(data)))
    start, size = start + struct.calcsize(count), length * struct.calcsize(order + entry)
    if length >> 16 or start + size > len(data):
        raise EOFError("its tags are cut short")
    entries = list(struct.iter_unpack(order + entry, data[start : start + size]))
    # Pillow makes an object of each number.
    if any(values > _MOST_VALUES and kind not in _BYTE_TYPES for _, kind, values in entries):
        raise ValueError(f"a tag has over {_MOST_VALUES} values")
    return [tag for tag, _, _ in entries]


def read_tiff(data: bytes) -> Image.Image:
    file = _TiffFile(io.BytesIO(data))
    _reading.failed = failed = set[bytes]()
    try:
        file.load()
    finally:
        del _reading.failed
    # After some errors libtiff goes on, and leaves a part of the picture blank.
    if any(b"Decode" in name or b"Strip" in name or b"Tile" in name for name in failed):
        raise ValueError("a part of its pixels cannot be decoded")
    if file.mode in _PLAIN_MODES:
        return _keep_orientation(file.convert(_PLAIN_MODES[file.mode]), file)
    if file.mode == "LAB":
        return _keep_orientation(_convert_lab(file), file)
    if not file.mode.startswith("I"):
        return file
    deep = (
        file
        if file.mode == "I;16"
        else Image.frombytes("I;16", file.size, file.tobytes(), "raw", "I;16B")
    )
    if file.tag_v2[Tag.PhotometricInterpretation] == _WHITE_IS_ZERO:
        deep = deep.point(lambda level: 65_535 - level)
    elif file.tag_v2[Tag.BitsPerSample][0] == 12:
        deep = deep.point(lambda level: level * (65_535 / 4095) + 0.5)
    return _keep_orientation(deep, file)


def _convert_lab(lab: Image.Image) -> Image.Image:
    """Pillow's `convert` interpolates in a coarse table, which puts vivid colours 40 levels off."""
    # No other picture needs LittleCMS.
    from PIL.ImageCms import Flags, buildTransform, createProfile

    profiles = createProfile("LAB"), createProfile("sRGB")
    return buildTransform(*profiles, "LAB", "RGB", flags=Flags.NOOPTIMIZE).apply(lab)


def _keep_orientation(pixels: Image.Image, file: Image.Image) -> Image.Image:
    pixels.info["orientation"] = file.info["orientation"]
    return pixels


_Handler = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)
_reading = threading.local()
_usual_handler = _Handler()


def _note_error(function: bytes | None, message: int, arguments: int) -> None:
    """libtiff has one handler, which prints. So errors in the program's own TIFFs are passed on."""
    if hasattr(_reading, "failed"):
        _reading.failed.add(function or b"")
    elif _usual_handler:
        _usual_handler(function, message, arguments)


_own_handler = _Handler(_note_error)
# Where libtiff is linked statically, its functions cannot be reached.
with suppress(OSError, AttributeError):
    _set_handler = ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler
    _set_handler.restype = _Handler
    _usual_handler = _set_handler(_own_handler)
