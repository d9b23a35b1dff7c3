"""Names a picture's format by its first bytes."""

import re

_BRAND = rb"\0\0..ftyp"
# A signature that could also start a text goes on until it has a byte that text does not.
_SIGNATURES = {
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
_PATTERNS = {name: re.compile(signature, re.DOTALL) for name, signature in _SIGNATURES.items()}
_HEAD_BYTES = 32


def format_of(data: bytes) -> str | None:
    head = data[:_HEAD_BYTES]
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(head)), None)
