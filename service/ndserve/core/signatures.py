"""Tells a file's format by its first bytes, and reads a file that came as text."""

import base64
import re
from pathlib import Path

from ndserve.core.errors import ModelError

HEAD_BYTES = 4096

JAVA_MAGIC = b"\xac\xed"
LFS_MAGIC = b"version https://git-lfs."
NORMALIZER_MAGIC = b"\x00\x0aNORMALIZER"
NPY_MAGIC = b"\x93NUMPY"
# Two bytes also show a zip that is empty or cut short. Only four tell one from a text.
ZIP_MAGIC, ZIP_ENTRY_MAGIC = b"PK", b"PK\3\4"
# Nd4j.write starts with a mode, from HEAP to MIXED_DATA_TYPES, after its length in two bytes.
# A zero byte alone is not enough, since big-endian UTF-16 starts with one too.
ND4J_START = re.compile(rb"\0[\x04-\x10][A-Z_]{4}")
ARRAY_START = re.compile(NPY_MAGIC + b"|" + ND4J_START.pattern)
# After an ONNX file's first field, its IR version, comes the tag of another field of ModelProto.
ONNX_START = re.compile(rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]")

_BRAND = rb"\0\0..ftyp"
# A signature that could also start a text goes on until it has a byte that text does not.
_PICTURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WebP": rb"RIFF....WEBPVP8",
    "BMP": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a.{0,7}[\0-\x08\x80-\xff]",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": _BRAND + rb"(avi[fs]|m[is]f1(....){1,4}avi[fs])",
    "HEIC": _BRAND + rb"(he[iv][cxms]|m[is]f1)",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
    "ICO": rb"\0\0\x01\0[^\0]\0...\0[\0\x01]\0",
    "PSD": rb"8BPS\0[\x01\x02]",
    "OpenEXR": rb"v/1\x01",
    "QOI": rb"qoif\0",
    "Netpbm": rb"P[1-6]\r?\n(#|\d+ \d+\s)|P[56] \d+ \d+ (255|65535)\s|P7\nWIDTH ",
    "SVG": rb"<svg[\s>]",
}
_PATTERNS = {name: re.compile(signature, re.DOTALL) for name, signature in _PICTURES.items()}
_PICTURE_BYTES = 32
_DATA_URL = re.compile(r"data:[^,]{0,256};base64,", re.IGNORECASE)


def read_head(path: Path, size: int = HEAD_BYTES) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def detect_picture_format(data: bytes) -> str | None:
    head = data[:_PICTURE_BYTES]
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(head)), None)


def is_picture(data: bytes) -> bool:
    """By the first 32 bytes. It is also true of the formats that are only refused by name."""
    return detect_picture_format(data) is not None


def decode_base64(text: str) -> bytes:
    """The text may be wrapped, as by the `base64` command, or be a browser's data URL."""
    prefix = _DATA_URL.match(text)
    letters = text[prefix.end() if prefix else 0 :].encode("ascii").translate(None, b" \t\r\n")
    return base64.b64decode(letters, validate=True)


def refuse_pointer(head: bytes, name: str) -> None:
    if head.startswith(LFS_MAGIC):
        raise ModelError(
            f"{name} is a Git LFS pointer, and not the file itself; run `git lfs pull`"
        )
