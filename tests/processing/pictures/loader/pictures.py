"""Generated pictures of every accepted kind. Noise shows up any slip in a resize."""

import io
import struct
import zlib

import numpy as np
from PIL import ExifTags, Image


def encoded(picture, form="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    picture.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def deep_png(values):
    """Pillow cannot write 16-bit colour."""
    height, width, channels = values.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    chunks = [
        b"IHDR" + struct.pack(">IIBBxxx", width, height, 16, colour_type),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def bmp(width, height, bits, compression, table, pixels):
    start = 54 + len(table)
    header = struct.pack("<IiiHHII16x", 40, width, height, 1, bits, compression, len(pixels))
    return b"BM" + struct.pack("<I4xI", start + len(pixels), start) + header + table + pixels


def high_colour_bmp(values, masks=()):
    height, width = values.shape
    rows = np.pad(values, [(0, 0), (0, width % 2)]).astype("<u2").tobytes()
    return bmp(width, height, 16, 3 if masks else 0, np.array(masks, "<u4").tobytes(), rows)


def run_length_bmp(indices, palette):
    height, width = indices.shape
    rows = (np.stack([np.ones_like(row), row], 1).tobytes() + b"\0\0" for row in indices)
    return bmp(width, height, 8, 1, palette.tobytes(), b"".join(rows) + b"\0\1")


def of_every_kind(width, height, seed):
    random = np.random.default_rng(seed)
    deep = random.integers(0, 1 << 16, (height, width, 4), "uint16")
    noise = (deep >> 8).astype("uint8")
    rgba = Image.fromarray(noise)
    rgb, gray = rgba.convert("RGB"), rgba.convert("L")
    palette = rgb.quantize(16, Image.Quantize.FASTOCTREE)
    return {
        "colour.jpg": encoded(rgb, "JPEG"),
        "full-chroma.jpg": encoded(rgb, "JPEG", subsampling="4:4:4"),
        "half-chroma.jpg": encoded(rgb, "JPEG", subsampling="4:2:2"),
        "progressive.jpg": encoded(rgb, "JPEG", progressive=True),
        "gray.jpg": encoded(gray, "JPEG"),
        "cmyk.jpg": encoded(Image.frombytes("CMYK", rgb.size, noise.tobytes()), "JPEG"),
        **{f"turned-{n}.jpg": encoded(rgb, "JPEG", n) for n in range(2, 9)},
        "colour.png": encoded(rgb),
        "alpha.png": encoded(rgba),
        "gray.png": encoded(gray),
        "gray-alpha.png": encoded(rgba.convert("LA")),
        "1-bit.png": encoded(gray.convert("1")),
        "palette.png": encoded(palette),
        "palette-alpha.png": encoded(palette, transparency=bytes(range(0, 256, 16))),
        "turned-6.png": encoded(rgb, "PNG", 6),
        "16-bit-gray.png": deep_png(deep[..., :1]),
        "16-bit-gray-alpha.png": deep_png(deep[..., :2]),
        "16-bit-colour.png": deep_png(deep[..., :3]),
        "16-bit-alpha.png": deep_png(deep),
        "lossy.webp": encoded(rgb, "WEBP", method=0),
        "lossy-alpha.webp": encoded(rgba, "WEBP", method=0),
        "lossless.webp": encoded(rgb, "WEBP", lossless=True, method=0),
        "lossless-alpha.webp": encoded(rgba, "WEBP", lossless=True, method=0),
        "colour.bmp": encoded(rgb, "BMP"),
        "alpha.bmp": encoded(rgba, "BMP"),
        "gray.bmp": encoded(gray, "BMP"),
        "1-bit.bmp": encoded(gray.convert("1"), "BMP"),
        "palette.bmp": encoded(palette, "BMP"),
        "run-length.bmp": run_length_bmp(noise[..., 0], random.integers(0, 256, 1024, "uint8")),
        "555.bmp": high_colour_bmp(deep[..., 0] >> 1),
        "565.bmp": high_colour_bmp(deep[..., 0], (0xF800, 0x7E0, 0x1F)),
    }


def woven(width, height):
    """No two neighbours are alike, and yet a large one packs small."""
    y, x = np.mgrid[:height, :width]
    planes = [x * 37 + y * 101, x * 91 - y * 53, y * 29 - x * 113]
    return Image.fromarray(np.stack(planes, axis=-1).astype("uint8"))
